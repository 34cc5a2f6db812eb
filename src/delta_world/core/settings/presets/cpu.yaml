# A tiny model of Nemotron's architecture, trained from scratch, sized for two cores.
model:
  name: tiny
agent:
  max_turns: 7
  max_new_tokens: 64
  context_tokens: 768
warm_start:
  epochs: 40
  learning_rate: 7.0e-4
  warmup_steps: 20
  cooldown_steps: 200
  hold_probability: 0.6
train:
  steps: 10
  learning_rate: 1.0e-4
eval:
  per_family: 10
  samples: 2
