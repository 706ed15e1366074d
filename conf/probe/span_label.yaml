# The labels of gold spans (Tenney et al. 2019).
defaults:
  - override /target@_global_.target: constituency

kind: span_label
label: span_label
input: layer  # or concat (the embeddings and the top layer), or mix (learned weights over all)
hidden: 256
given: null  # a layer; also score what `layer` adds to it, as conditional_bits
