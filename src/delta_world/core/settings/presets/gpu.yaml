# A pretrained model with LoRA on one GPU of 24 GB. Run scripts/setup-gpu first. docs/h200.md gives the reasons.
tasksets: [study, operations]
model:
  name: Qwen/Qwen3-4B-Instruct-2507
  lora_rank: 16
engine:
  device: cuda
  precision: bfloat16
  gradient_checkpointing: true
  micro_batch_tokens: 8192
sampler:
  python: ~/.local/share/delta-world/vllm/bin/python
  sleep: true
  gpu_memory: 0.85
  eager: false
  prefix_caching: true
agent:
  concurrency: 24  # More episodes would push each other's earlier turns out of vLLM's cache.
warm_start:
  learning_rate: 1.5e-4
train:
  task_sampling: adaptive
  learning_rate: 3.0e-5
  warmup_steps: 5
cost:
  gpu_hour_price: 0.7
