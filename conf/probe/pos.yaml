# A linear softmax over each word.
kind: pos
label: pos
tags: auto  # upos, xpos, or a FEATS or MISC key such as Number; auto takes upos where there is any
given: null  # a layer; also score what `layer` adds to it, as conditional_bits
