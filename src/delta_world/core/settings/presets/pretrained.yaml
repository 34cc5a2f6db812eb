# The defaults, which are the study's recipe, for a pretrained model. Set model.name to yours.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
