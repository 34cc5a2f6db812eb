{{- if include "delta-world.needsWatchdog" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "delta-world.metadata" (list . "watchdog") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "delta-world.selector" (list . "watchdog") | nindent 6 }}
  template:
    metadata:
      {{- include "delta-world.podMetadata" (list . "watchdog") | nindent 6 }}
    spec:
      serviceAccountName: {{ include "delta-world.stem" . }}-watchdog
      {{- include "delta-world.podBasics" . | nindent 6 }}
      {{- /* It must run wherever a GPU pod can, and also when the pool's nodes are what is missing. */}}
      {{- $tolerations := concat .Values.trainer.tolerations .Values.pool.tolerations }}
      {{- toYaml (dict "tolerations" $tolerations "priorityClassName" .Values.trainer.priorityClassName) | nindent 6 }}
      containers:
        - name: watchdog
          image: {{ include "delta-world.image" (list . "workspace") }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [tini, --, python, -m, delta_world.cluster.watchdog]
          args:
            - --namespace={{ .Release.Namespace }}
            - --release={{ .Release.Name }}
            - --pool={{ include "delta-world.owner" . }}
            - --stuck-s={{ int .Values.watchdog.stuckSeconds }}
            - --starting-s={{ int .Values.watchdog.startingSeconds }}
          {{- include "delta-world.containerSecurity" true | nindent 10 }}
          resources:
            requests: {cpu: 10m, memory: 192Mi}
            limits: {memory: 512Mi}
{{- end }}
