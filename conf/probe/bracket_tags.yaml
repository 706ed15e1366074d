# Linear classifiers whose tags decode to a labelled tree (Arps et al. 2022).
defaults:
  - override /target@_global_.target: constituency

kind: bracket_tags
label: bracket_tags
# It reads `layer` and those below it at this spacing, up to this many in all.
layer_count: 4
layer_step: 3
given: null  # a layer; also score what `layer` adds to it, as conditional_bits
