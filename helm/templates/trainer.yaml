{{- if .Values.trainer.enabled }}
{{- $digest := include "delta-world.runDigest" . }}
{{- $name := include "delta-world.trainerJob" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "delta-world.metadata" (list . "trainer" (printf "trainer-%s" $digest)) | nindent 2 }}
data:
  settings.yaml: |
    {{- include "delta-world.runSettings" . | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "delta-world.metadata" (list . "trainer" (printf "trainer-%s" $digest)) | nindent 2 }}
    delta-world/holds-gpu: {{ gt (int .Values.trainer.gpus) 0 | quote }}
  {{- with include "delta-world.trainerAwaits" . | fromJsonArray }}
  annotations:
    delta-world/after: {{ join " " . }}
  {{- end }}
spec:
  {{- include "delta-world.trainerSpec" (list . $name) | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "delta-world.metadata" (list . "trainer") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "delta-world.selector" (list . "trainer") | nindent 4 }}
  ports:
    - {name: metrics, port: 9770}
    - {name: ray, port: 6379}
{{- if not .Values.sampler.colocated }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "delta-world.metadata" (list . "sampler" (printf "sampler-%s" $digest)) | nindent 2 }}
    delta-world/holds-gpu: "true"
  annotations:
    delta-world/trainer: {{ $name }}
spec:
  {{- include "delta-world.samplerSpec" . | nindent 2 }}
{{- end }}
{{- end }}
