# Made from the chart by scripts/chart_files.py.
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: delta-world-runs
  namespace: delta-world
  labels:
    app.kubernetes.io/name: delta-world
    app.kubernetes.io/instance: delta-world
    app.kubernetes.io/component: runs
    app.kubernetes.io/version: 0.1.0
    app.kubernetes.io/managed-by: kubectl
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    delta-world/image: localhost/delta-world-workspace:0.1.0
    delta-world/image-pull-secrets: '[]'
    delta-world/security-context: '{"fsGroup":10001,"fsGroupChangePolicy":"OnRootMismatch","runAsGroup":10001,"runAsNonRoot":true,"runAsUser":10001,"seccompProfile":{"type":"RuntimeDefault"}}'
spec:
  accessModes:
  - ReadWriteOnce
  resources:
    requests:
      storage: 10Gi
