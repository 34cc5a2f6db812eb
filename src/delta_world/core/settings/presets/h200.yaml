# The study's recipe, which is the defaults, on one H200 and both task sets. docs/h200.md gives the reasons for the rates.
tasksets: [study, operations]
model:
  name: nvidia/NVIDIA-Nemotron-3-Nano-4B-BF16
engine:
  name: nemo
  micro_batch_tokens: 8192
warm_start:
  learning_rate: 1.5e-5
train:
  task_sampling: adaptive
  learning_rate: 3.0e-6
  warmup_steps: 5
