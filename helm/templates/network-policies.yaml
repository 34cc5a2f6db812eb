{{- define "delta-world.prometheusPeers" -}}
- podSelector:
    matchLabels: {app.kubernetes.io/name: delta-world, app.kubernetes.io/component: prometheus}
{{- with .Values.networkPolicy.prometheus }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- if not .Values.shareWith }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "delta-world.metadata" (list . "pool") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "delta-world.selector" (list . "pool") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 8080}]
      from:
        # Of any release, because releases share a pool.
        - podSelector:
            matchLabels: {app.kubernetes.io/name: delta-world}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [trainer, command, test]}
        {{- include "delta-world.prometheusPeers" . | nindent 8 }}
{{- end }}
{{- range $component, $partner := dict "trainer" "sampler" "sampler" "trainer" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "delta-world.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "delta-world.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Every port, because Ray and NCCL choose their own.
    - from:
        - podSelector:
            matchLabels:
              {{- include "delta-world.selector" (list $ $partner) | nindent 14 }}
    {{- if eq $component "trainer" }}
    - ports: [{port: 9770}]
      from:
        {{- include "delta-world.prometheusPeers" $ | nindent 8 }}
    {{- end }}
{{- end }}
---
# A command may start a Ray of its own, which no other pod needs.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "delta-world.metadata" (list . "command") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "delta-world.selector" (list . "command") | nindent 6 }}
  policyTypes: [Ingress]
{{- end }}
