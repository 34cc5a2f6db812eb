# Made from the chart by scripts/chart_files.py.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: delta-world-trainer-832e9e62
  namespace: delta-world
  labels:
    app.kubernetes.io/name: delta-world
    app.kubernetes.io/instance: delta-world
    app.kubernetes.io/component: trainer
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
data:
  settings.yaml: |
    arm: grpo
    guard:
      resume_hint: The run's folder is kept.
    kubernetes:
      events: true
    nemo:
      gpus: 1
      join_timeout_s: 900
      log_file: /runs/.logs/delta-world-grpo-seed42.log
      placement: colocated
      port: 6379
    sampler:
      eager: true
    seed: 42
    sinks:
      prometheus_host: 0.0.0.0
      prometheus_port: 9770
      run_name: delta-world-grpo-seed42
    workspace:
      patience_s: 600
      url: kubernetes://delta-world/delta-world-pool
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: delta-world-command
  namespace: delta-world
  labels:
    app.kubernetes.io/name: delta-world
    app.kubernetes.io/instance: delta-world
    app.kubernetes.io/component: command
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: delta-world
      app.kubernetes.io/instance: delta-world
      app.kubernetes.io/component: command
  policyTypes:
  - Ingress
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: delta-world-pool
  namespace: delta-world
  labels:
    app.kubernetes.io/name: delta-world
    app.kubernetes.io/instance: delta-world
    app.kubernetes.io/component: pool
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: delta-world
      app.kubernetes.io/instance: delta-world
      app.kubernetes.io/component: pool
  policyTypes:
  - Ingress
  - Egress
  ingress:
  - ports:
    - port: 8080
    from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: delta-world
        matchExpressions:
        - key: app.kubernetes.io/component
          operator: In
          values:
          - trainer
          - command
          - test
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: delta-world
          app.kubernetes.io/component: prometheus
    - namespaceSelector: {}
      podSelector:
        matchLabels:
          app.kubernetes.io/name: prometheus
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: delta-world-sampler
  namespace: delta-world
  labels:
    app.kubernetes.io/name: delta-world
    app.kubernetes.io/instance: delta-world
    app.kubernetes.io/component: sampler
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: delta-world
      app.kubernetes.io/instance: delta-world
      app.kubernetes.io/component: sampler
  policyTypes:
  - Ingress
  ingress:
  - from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: delta-world
          app.kubernetes.io/instance: delta-world
          app.kubernetes.io/component: trainer
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: delta-world-trainer
  namespace: delta-world
  labels:
    app.kubernetes.io/name: delta-world
    app.kubernetes.io/instance: delta-world
    app.kubernetes.io/component: trainer
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: delta-world
      app.kubernetes.io/instance: delta-world
      app.kubernetes.io/component: trainer
  policyTypes:
  - Ingress
  ingress:
  - from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: delta-world
          app.kubernetes.io/instance: delta-world
          app.kubernetes.io/component: sampler
  - ports:
    - port: 9770
    from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: delta-world
          app.kubernetes.io/component: prometheus
    - namespaceSelector: {}
      podSelector:
        matchLabels:
          app.kubernetes.io/name: prometheus
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: delta-world-pool
  namespace: delta-world
  labels:
    app.kubernetes.io/name: delta-world
    app.kubernetes.io/instance: delta-world
    app.kubernetes.io/component: pool
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: delta-world
      app.kubernetes.io/instance: delta-world
      app.kubernetes.io/component: pool
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: delta-world-trainer
  namespace: delta-world
  labels:
    app.kubernetes.io/name: delta-world
    app.kubernetes.io/instance: delta-world
    app.kubernetes.io/component: trainer
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
rules:
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: delta-world-trainer
  namespace: delta-world
  labels:
    app.kubernetes.io/name: delta-world
    app.kubernetes.io/instance: delta-world
    app.kubernetes.io/component: trainer
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: delta-world-trainer
subjects:
- kind: ServiceAccount
  name: delta-world-trainer
  namespace: delta-world
---
apiVersion: v1
kind: Service
metadata:
  name: delta-world-pool
  namespace: delta-world
  labels:
    app.kubernetes.io/name: delta-world
    app.kubernetes.io/instance: delta-world
    app.kubernetes.io/component: pool
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: delta-world
    app.kubernetes.io/instance: delta-world
    app.kubernetes.io/component: pool
  ports:
  - name: http
    port: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: delta-world-trainer
  namespace: delta-world
  labels:
    app.kubernetes.io/name: delta-world
    app.kubernetes.io/instance: delta-world
    app.kubernetes.io/component: trainer
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: delta-world
    app.kubernetes.io/instance: delta-world
    app.kubernetes.io/component: trainer
  ports:
  - name: metrics
    port: 9770
  - name: ray
    port: 6379
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: delta-world-trainer
  namespace: delta-world
  labels:
    app.kubernetes.io/name: delta-world
    app.kubernetes.io/instance: delta-world
    app.kubernetes.io/component: trainer
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
---
apiVersion: batch/v1
kind: Job
metadata:
  name: delta-world-trainer-832e9e62
  namespace: delta-world
  labels:
    app.kubernetes.io/name: delta-world
    app.kubernetes.io/instance: delta-world
    app.kubernetes.io/component: trainer
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
    delta-world/holds-gpu: 'false'
spec:
  backoffLimit: 2
  podFailurePolicy:
    rules:
    - action: FailJob
      onExitCodes:
        operator: In
        values:
        - 2
        - 3
    - action: Ignore
      onExitCodes:
        operator: In
        values:
        - 75
    - action: Ignore
      onPodConditions:
      - type: DisruptionTarget
    - action: Ignore
      onExitCodes:
        operator: In
        values:
        - 143
  template:
    metadata:
      labels:
        app.kubernetes.io/name: delta-world
        app.kubernetes.io/instance: delta-world
        app.kubernetes.io/component: trainer
        app.kubernetes.io/version: 0.1.0
        app.kubernetes.io/managed-by: kubectl
        delta-world/volume: 84e4a75e80f72f8d
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
        karpenter.sh/do-not-disrupt: 'true'
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      securityContext:
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        runAsGroup: 10001
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: delta-world-trainer
      nodeSelector: {}
      priorityClassName: ''
      tolerations: []
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels:
                delta-world/volume: 84e4a75e80f72f8d
      containers:
      - name: trainer
        image: localhost/delta-world-trainer-cpu:0.1.0
        imagePullPolicy: IfNotPresent
        command:
        - tini
        - --
        - python
        - -P
        - -m
        - delta_world.cli.trainer_pod
        args:
        - --out=/runs/delta-world-grpo-seed42
        - --preset=cpu
        - --config=/etc/delta-world/settings.yaml
        - --wait-s=86400
        - --upgrade=helm upgrade delta-world ./helm -n delta-world --reuse-values --set trainer.attempt=2
        - --fetch=k8s/fetch -n delta-world delta-world-runs delta-world-grpo-seed42
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: false
          capabilities:
            drop:
            - ALL
        terminationMessagePolicy: FallbackToLogsOnError
        resources:
          limits:
            memory: 6Gi
          requests:
            cpu: 400m
            memory: 2Gi
        env:
        - name: PYTHONUNBUFFERED
          value: '1'
        - name: RAY_AUTH_MODE
          value: token
        - name: RAY_AUTH_TOKEN
          valueFrom:
            secretKeyRef:
              name: delta-world-tokens
              key: ray
        - name: NVIDIA_VISIBLE_DEVICES
          value: void
        - name: HF_HOME
          value: /runs/.huggingface
        - name: HF_HUB_DISABLE_PROGRESS_BARS
          value: '1'
        - name: TRANSFORMERS_VERBOSITY
          value: error
        - name: DELTA_WORLD_NAMESPACE
          value: delta-world
        - name: DELTA_WORLD_JOB
          valueFrom:
            fieldRef:
              fieldPath: metadata.labels['batch.kubernetes.io/job-name']
        - name: DELTA_WORLD_JOB_UID
          valueFrom:
            fieldRef:
              fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
        - name: DELTA_WORLD_TOKEN
          valueFrom:
            secretKeyRef:
              name: delta-world-tokens
              key: pool
        workingDir: /runs
        ports:
        - name: metrics
          containerPort: 9770
        volumeMounts:
        - name: shm
          mountPath: /dev/shm
        - name: tmp
          mountPath: /tmp
        - name: runs
          mountPath: /runs
        - name: config
          mountPath: /etc/delta-world
          readOnly: true
      volumes:
      - name: shm
        emptyDir:
          medium: Memory
          sizeLimit: 1Gi
      - name: tmp
        emptyDir: {}
      - name: runs
        persistentVolumeClaim:
          claimName: delta-world-runs
      - name: config
        configMap:
          name: delta-world-trainer-832e9e62
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: delta-world-pool
  namespace: delta-world
  labels:
    app.kubernetes.io/name: delta-world
    app.kubernetes.io/instance: delta-world
    app.kubernetes.io/component: pool
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
spec:
  replicas: 2
  serviceName: delta-world-pool
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy:
    whenDeleted: Delete
    whenScaled: Retain
  selector:
    matchLabels:
      app.kubernetes.io/name: delta-world
      app.kubernetes.io/instance: delta-world
      app.kubernetes.io/component: pool
  template:
    metadata:
      labels:
        app.kubernetes.io/name: delta-world
        app.kubernetes.io/instance: delta-world
        app.kubernetes.io/component: pool
        app.kubernetes.io/version: 0.1.0
        app.kubernetes.io/managed-by: kubectl
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        runAsGroup: 10001
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      nodeSelector: {}
      priorityClassName: ''
      tolerations: []
      terminationGracePeriodSeconds: 40
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: delta-world
            app.kubernetes.io/instance: delta-world
            app.kubernetes.io/component: pool
      containers:
      - name: pool
        image: localhost/delta-world-workspace:0.1.0
        imagePullPolicy: IfNotPresent
        args:
        - serve
        - --host=0.0.0.0
        - --port=8080
        - --set=workspace.cache_dir=/cache/workspace
        - --set=workspace.heap_mb=1536
        - --set=workspace.workers=3
        env:
        - name: DELTA_WORLD_TOKEN
          valueFrom:
            secretKeyRef:
              name: delta-world-tokens
              key: pool
        ports:
        - name: http
          containerPort: 8080
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        terminationMessagePolicy: FallbackToLogsOnError
        resources:
          limits:
            memory: 5Gi
          requests:
            cpu: 250m
            memory: 3Gi
        startupProbe:
          httpGet:
            path: /healthz
            port: http
          periodSeconds: 5
          timeoutSeconds: 4
          failureThreshold: 120
        readinessProbe:
          httpGet:
            path: /healthz
            port: http
          periodSeconds: 5
          timeoutSeconds: 10
        livenessProbe:
          httpGet:
            path: /metrics
            port: http
          periodSeconds: 30
          timeoutSeconds: 20
          failureThreshold: 4
        volumeMounts:
        - name: cache
          mountPath: /cache
        - name: tmp
          mountPath: /tmp
      volumes:
      - name: tmp
        emptyDir: {}
  volumeClaimTemplates:
  - metadata:
      name: cache
    spec:
      accessModes:
      - ReadWriteOnce
      resources:
        requests:
          storage: 2Gi
