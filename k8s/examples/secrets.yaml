# Copy this file out of the repository, keep the Secrets that you need, and fill them in.
# Name each in the chart's values, as in --set secrets.huggingFace=hugging-face.
apiVersion: v1
kind: Secret
metadata: {name: hugging-face, namespace: delta-world}
stringData:
  HF_TOKEN: ""
---
apiVersion: v1
kind: Secret
metadata: {name: wandb, namespace: delta-world}
stringData:
  WANDB_API_KEY: ""
---
# For secrets.anthropic or secrets.openai, each of which takes only its own key.
apiVersion: v1
kind: Secret
metadata: {name: teacher, namespace: delta-world}
stringData:
  ANTHROPIC_API_KEY: ""
  OPENAI_API_KEY: ""
---
# The chart makes this one itself. The plain manifests need it: two random texts, as from `openssl rand -hex 16`.
apiVersion: v1
kind: Secret
metadata: {name: delta-world-tokens, namespace: delta-world}
stringData:
  pool: ""
  ray: ""
