{{- $stem := include "delta-world.sharedStem" . -}}
apiVersion: v1
kind: Pod
metadata:
  {{- include "delta-world.metadata" (list . "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
    {{- with .Values.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "delta-world.podBasics" . | nindent 2 }}
  {{- include "delta-world.placement" .Values.pool | nindent 2 }}
  containers:
    - name: test
      image: {{ include "delta-world.image" (list . "workspace") }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [tini, --, sh, -ec]
      args:
        - |
          {{- if or .Values.tasksets (not .Values.tasksetVolume) }}
          delta-world solve --preset {{ .Values.preset }}{{ range .Values.tasksets }} --taskset {{ . }}{{ end }} --split dev --per-family 1 --workspace http://{{ $stem }}-pool:8080
          {{- end }}
          {{- with include "delta-world.tasksetFolder" . }}
          delta-world check {{ . }} --per-family 1 --workspace http://{{ $stem }}-pool:8080
          {{- end }}
          {{- if .Values.monitoring.bundled }}
          python - <<'END'
          import json, sys, time, urllib.request

          url = "http://{{ $stem }}-prometheus:9090/api/v1/query?query=delta_world_service_open_episodes"
          for _ in range(30):
              if servers := json.load(urllib.request.urlopen(url, timeout=10))["data"]["result"]:
                  print(f"Prometheus scrapes {len(servers)} of the pool's servers.")
                  break
              time.sleep(2)
          else:
              sys.exit("Prometheus scrapes none of the pool's servers.")
          END
          {{- end }}
      env:
        {{- include "delta-world.fromSecret" (list "DELTA_WORLD_TOKEN" (include "delta-world.tokens" .) "pool") | nindent 8 }}
      {{- include "delta-world.containerSecurity" true | nindent 6 }}
      resources:
        requests: {cpu: 50m, memory: 256Mi}
        limits: {memory: 1Gi}
  {{- with .Values.tasksetVolume }}
      volumeMounts:
        {{- include "delta-world.tasksetMount" . | nindent 8 }}
  volumes:
    {{- include "delta-world.tasksetVolume" . | nindent 4 }}
  {{- end }}
