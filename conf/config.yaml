# Settings of `probes train`. docs/reference/commands.md describes each one.
defaults:
  - common
  - _self_
  - target: dependency
  - model: bert-base
  - dataset: ewt
  - probe: structural
  - control: none
  - recipe: fast
  - launcher: null
  - experiment: null

layer: ${model.default_layer}
rank: 128
seed: 0

model:
  default_layer: null
  pooling: mean

dataset:
  limit: null
  punctuation: auto
  provenance: gold
  min_words: 1
  drop_addresses: false

sweep:
  grids: []
  evaluations: []
  max_stored_checkpoints: 4
  report: true
  report_options:  # those of `probes report`
    {runs: [], metrics: [], split: null, axis: [], group: [], names: [], order: [], compare: []}

hydra:
  sweep:
    dir: ""  # named after the preset, or the dataset and the model, under multirun/
    subdir: ""
  job:
    name: train
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
