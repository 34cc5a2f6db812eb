{{- define "delta-world.grafanaFiles" -}}
datasources.yaml: |
  apiVersion: 1
  datasources:
    - name: Prometheus
      uid: prometheus
      type: prometheus
      access: proxy
      isDefault: true
      url: http://{{ include "delta-world.stem" . }}-prometheus:9090
      jsonData: {timeInterval: {{ .Values.monitoring.interval }}}
dashboards.yaml: |
  apiVersion: 1
  providers:
    - name: delta-world
      type: file
      options: {path: /etc/delta-world/dashboards}
{{- end }}

{{- if and .Values.monitoring.bundled .Values.monitoring.grafana.enabled (not .Values.shareWith) }}
{{- $stem := include "delta-world.stem" . }}
{{- $name := printf "%s-grafana" $stem }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "delta-world.metadata" (list . "grafana") | nindent 2 }}
data:
  admin-password: {{ include "delta-world.keptRandom" (list . $name "admin-password") }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "delta-world.metadata" (list . "grafana") | nindent 2 }}
data:
  {{- include "delta-world.grafanaFiles" . | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "delta-world.metadata" (list . "grafana") | nindent 2 }}
spec:
  selector:
    {{- include "delta-world.selector" (list . "grafana") | nindent 4 }}
  ports:
    - {name: http, port: 3000}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "delta-world.metadata" (list . "grafana") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "delta-world.selector" (list . "grafana") | nindent 6 }}
  template:
    metadata:
      {{- include "delta-world.podMetadata" (list . "grafana") | nindent 6 }}
    spec:
      automountServiceAccountToken: false
      {{- include "delta-world.podBasics" . | nindent 6 }}
      {{- include "delta-world.placement" .Values.pool | nindent 6 }}
      containers:
        - name: grafana
          image: {{ .Values.monitoring.grafana.image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env:
            {{- include "delta-world.fromSecret" (list "GF_SECURITY_ADMIN_PASSWORD" $name "admin-password") | nindent 12 }}
            - {name: GF_AUTH_ANONYMOUS_ENABLED, value: "true"}
            - {name: GF_AUTH_ANONYMOUS_ORG_ROLE, value: Viewer}
            - {name: GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH, value: /etc/delta-world/dashboards/delta-world-run.json}
            - {name: GF_ANALYTICS_REPORTING_ENABLED, value: "false"}
            - {name: GF_ANALYTICS_CHECK_FOR_UPDATES, value: "false"}
            - {name: GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES, value: "false"}
            - {name: GF_NEWS_NEWS_FEED_ENABLED, value: "false"}
            - {name: GF_PLUGINS_PREINSTALL_DISABLED, value: "true"}
            # So that a change of the files restarts the pod.
            - {name: CONFIG_DIGEST, value: {{ include "delta-world.grafanaFiles" . | sha256sum | quote }}}
          ports:
            - {name: http, containerPort: 3000}
          {{- include "delta-world.containerSecurity" true | nindent 10 }}
          resources:
            {{- toYaml .Values.monitoring.grafana.resources | nindent 12 }}
          readinessProbe:
            httpGet: {path: /api/health, port: http}
            timeoutSeconds: 10
          volumeMounts:
            - {name: config, mountPath: /etc/grafana/provisioning/datasources/delta-world.yaml, subPath: datasources.yaml}
            - {name: config, mountPath: /etc/grafana/provisioning/dashboards/delta-world.yaml, subPath: dashboards.yaml}
            - {name: dashboards, mountPath: /etc/delta-world/dashboards}
            - {name: data, mountPath: /var/lib/grafana}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: dashboards
          projected:
            sources:
              {{- range $path, $_ := .Files.Glob "files/*.json" }}
              - configMap: {name: {{ $stem }}-dashboard-{{ base $path | trimSuffix ".json" }}}
              {{- end }}
        - name: data
          emptyDir: {}
        - name: tmp
          emptyDir: {}
{{- end }}
