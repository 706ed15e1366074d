defaults:
  - hf
  - _self_

label: smollm2-1.7b
name: HuggingFaceTB/SmolLM2-1.7B
default_layer: 16
