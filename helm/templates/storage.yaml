{{- if not (or .Values.shareWith .Values.storage.existingClaim) -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "delta-world.metadata" (list . "runs") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    # What k8s/fetch needs once the release is gone.
    delta-world/image: {{ include "delta-world.image" (list . "workspace") }}
    delta-world/image-pull-secrets: {{ toJson .Values.imagePullSecrets | quote }}
    delta-world/security-context: {{ toJson .Values.podSecurityContext | quote }}
spec:
  accessModes: [{{ .Values.storage.accessMode }}]
  {{- with .Values.storage.storageClassName }}
  storageClassName: {{ . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.storage.size }}}
{{- end }}
