# A tiny model of Nemotron's architecture, trained from scratch, sized for two cores.
model:
  name: tiny
engine:
  threads: 1  # Spark needs the rest.
optimizer:
  beta1: 0.5
  beta2: 0.95
agent:
  max_turns: 7
  max_new_tokens: 40
  context_tokens: 768
  concurrency: 256
warm_start:
  pretraining_steps: 100
  epochs: 40
  learning_rate: 7.0e-4
  warmup_steps: 20
  cooldown_steps: 0
  target_probability: 0.15
  checkpoint_every: 5
train:
  steps: 60
  prompts: 10
  rollouts: 16
  learning_rate: 3.0e-4
  warmup_steps: 5
  cooldown_steps: 12
  updates_per_step: 2
eval:
  per_family: 20
  samples: 4
