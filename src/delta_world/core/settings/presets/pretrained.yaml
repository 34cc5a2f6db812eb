# The study's recipe for a small pretrained model. Set model.name to yours, and lower the rates for a larger one.
tasksets: [study, operations]
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
warm_start:
  epochs: 6
  learning_rate: 3.0e-4
  cooldown_steps: 150
train:
  task_sampling: adaptive
  learning_rate: 3.0e-5
  warmup_steps: 3
