apiVersion: v2
name: delta-world
description: Train an LLM agent to operate Delta Lake tables, with GRPO and ECHO.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
