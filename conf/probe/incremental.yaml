# The offset probe after every word, with "a word still to come" as a head. For causal models.
kind: incremental
label: incremental
mirror: true  # negate half of the dependent's coordinates first; false is a pure translation
dropout: 0.05
given: null  # a layer; also score what `layer` adds to it, as conditional_bits
