# Gold UPOS tags of each word and its two neighbours, with positions. No model is read.
kind: gold_tags
label: gold_tags
