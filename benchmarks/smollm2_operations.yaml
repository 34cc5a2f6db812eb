# SmolLM2-360M on `operations`. Use it with --preset pretrained, on a GPU of 80 GB or more, after scripts/setup-gpu.
# docs/training.md has its results.
tasksets: [operations]
model:
  name: HuggingFaceTB/SmolLM2-360M-Instruct
engine:
  precision: bfloat16
  compile: true
  micro_batch_tokens: 16384
  sample_batch_size: 256
sampler:
  python: ~/.local/share/delta-world/vllm/bin/python
  eager: false
  prefix_caching: true
agent:
  temperature: 1.0
  context_tokens: 4096
  max_new_tokens: 512
  concurrency: 256
train:
  steps: 8
  task_sampling: uniform
  prompts: 64
  rollouts: 4
  minibatches: 32
  learning_rate: 1.5e-4
  warmup_steps: 2
  cooldown_steps: 4
guide:
  enabled: true
  patience: 1
  demonstrations: 10
eval:
  per_family: 18
  samples: 1
