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
  epochs: 40
  learning_rate: 7.0e-4
  warmup_steps: 20
  cooldown_steps: 0
  target_probability: 0.33
  checkpoint_every: 10
train:
  steps: 60
  rollouts: 32  # A new task costs Spark seconds; another rollout of it is mostly cache hits.
  learning_rate: 2.0e-4
  warmup_steps: 8
  cooldown_steps: 20
  updates_per_step: 6
eval:
  per_family: 20
  samples: 4
