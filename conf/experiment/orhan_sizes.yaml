# @package _global_
# Orhan et al. (2026): meanings and syntax against model size, in one family.
defaults:
  - override /model: hf
  - override /probe: distance

sweep:
  report_options:
    axis: [layer, parameters]
  grids:
    - target=wordnet,dependency model.name=EleutherAI/pythia-70m layer=range(1,7)
    - target=wordnet,dependency model.name=EleutherAI/pythia-160m layer=range(2,13,2)
    - target=wordnet,dependency model.name=EleutherAI/pythia-410m,EleutherAI/pythia-1.4b layer=range(4,25,4)
