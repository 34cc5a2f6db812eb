# A tiny model of Nemotron's architecture, trained from scratch, sized for two cores.
model:
  name: tiny
agent:
  max_turns: 8
  max_new_tokens: 64
  context_tokens: 768
train:
  steps: 10
  learning_rate: 1.0e-4
eval:
  per_family: 10
  samples: 2
