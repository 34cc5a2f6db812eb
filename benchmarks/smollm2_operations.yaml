# SmolLM2-360M on `operations`. Use it with --preset pretrained, on a GPU of 80 GB or more, after scripts/setup-gpu.
# docs/training.md has its results.
tasksets: [operations]
model:
  name: HuggingFaceTB/SmolLM2-360M-Instruct
engine:
  precision: bfloat16
  compile: true
  micro_batch_tokens: 16384
  sample_batch_size: 320
sampler:
  python: ~/.local/share/delta-world/vllm/bin/python
  eager: false
  prefix_caching: true
  prefill_chunk: 8192
agent:
  temperature: 1.0
  context_tokens: 4096
  max_new_tokens: 512
  concurrency: 288
train:
  steps: 9
  task_sampling: uniform
  prompts: 96
  rollouts: 2
  minibatches: 48
  learning_rate: 2.0e-4
  warmup_steps: 1
  cooldown_steps: 6
guide:
  enabled: true
  patience: 1
  demonstrations: 10
  weight: 2.0
eval:
  per_family: 18
  samples: 1
