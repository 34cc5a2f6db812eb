# The study's recipe for a small pretrained model. Set model.name to yours, and lower the rate for a larger one.
tasksets: [study, operations]
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
warm_start:
  learning_rate: 3.0e-4
train:
  task_sampling: adaptive
