# A tiny model of Nemotron's architecture, trained from scratch, sized for two cores.
model:
  name: tiny
agent:
  max_turns: 8
  max_new_tokens: 64
  context_tokens: 768
warm_start:
  epochs: 80
  learning_rate: 2.0e-3
  warmup_steps: 20
  cooldown_steps: 0
  target_probability: 0.45
  checkpoint_every: 50
train:
  steps: 10
  learning_rate: 1.0e-4
eval:
  per_family: 10
  samples: 2
