{{- if not .Values.shareWith }}
{{- $pool := .Values.pool -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "delta-world.metadata" (list . "pool") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "delta-world.selector" (list . "pool") | nindent 4 }}
  ports:
    - {name: http, port: 8080}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "delta-world.metadata" (list . "pool") | nindent 2 }}
spec:
  maxUnavailable: {{ $pool.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "delta-world.selector" (list . "pool") | nindent 6 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "delta-world.metadata" (list . "pool") | nindent 2 }}
spec:
  replicas: {{ $pool.replicas }}
  serviceName: {{ include "delta-world.stem" . }}-pool
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Retain}
  selector:
    matchLabels:
      {{- include "delta-world.selector" (list . "pool") | nindent 6 }}
  template:
    metadata:
      {{- include "delta-world.podMetadata" (list . "pool") | nindent 6 }}
    spec:
      automountServiceAccountToken: false
      {{- include "delta-world.podBasics" . | nindent 6 }}
      {{- include "delta-world.placement" $pool | nindent 6 }}
      {{- with $pool.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      terminationGracePeriodSeconds: {{ add (dig "drain_s" 25 $pool.settings | float64 | ceil) 15 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "delta-world.selector" (list . "pool") | nindent 14 }}
      containers:
        - name: pool
          image: {{ include "delta-world.image" (list . "workspace") }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --host=0.0.0.0
            - --port=8080
            - --set=workspace.cache_dir=/cache/workspace
            {{- with include "delta-world.tasksetFolder" . }}
            - --taskset={{ . }}
            {{- end }}
            {{- range $key, $value := $pool.settings }}
            - {{ printf "--set=workspace.%s=%s" $key (toJson $value) | quote }}
            {{- end }}
          env:
            {{- include "delta-world.fromSecret" (list "DELTA_WORLD_TOKEN" (include "delta-world.tokens" .) "pool") | nindent 12 }}
          ports:
            - {name: http, containerPort: 8080}
          {{- include "delta-world.containerSecurity" true | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml $pool.resources | nindent 12 }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 4
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 10
          # The service replaces its own Spark server, so this asks only whether the service answers.
          livenessProbe:
            httpGet: {path: /metrics, port: http}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 4
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tasksetVolume }}
            {{- include "delta-world.tasksetMount" . | nindent 12 }}
            {{- end }}
      volumes:
        {{- with .Values.tasksetVolume }}
        {{- include "delta-world.tasksetVolume" . | nindent 8 }}
        {{- end }}
        - name: tmp
          emptyDir: {}
        {{- if not $pool.cache.persistent }}
        - name: cache
          emptyDir: {sizeLimit: {{ $pool.cache.size }}}
        {{- end }}
  {{- if $pool.cache.persistent }}
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $pool.cache.storageClassName }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests: {storage: {{ $pool.cache.size }}}
  {{- end }}
{{- end }}
