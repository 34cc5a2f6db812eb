# The best run so far of a pretrained model on `operations`. Use it with --preset pretrained, on a GPU of 80 GB or more,
# after scripts/setup-gpu. docs/training.md has its results.
tasksets: [operations]
model:
  name: HuggingFaceTB/SmolLM2-360M-Instruct
engine:
  precision: bfloat16
  micro_batch_tokens: 12288
  sample_batch_size: 128
sampler:
  python: ~/.local/share/delta-world/vllm/bin/python
  eager: false
  prefix_caching: true
agent:
  context_tokens: 4096
  max_new_tokens: 512
  concurrency: 128
train:
  steps: 16
  task_sampling: uniform
  prompts: 64
  rollouts: 4
  minibatches: 8
  learning_rate: 8.0e-5
  warmup_steps: 2
  cooldown_steps: 8
guide:
  enabled: true
  patience: 1
eval:
  samples: 2
