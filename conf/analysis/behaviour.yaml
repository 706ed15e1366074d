# Minimal pairs, scored by the probe's language model.
kind: behaviour
label: behaviour
suite: agreement  # blimp, syntaxgym, agreement, or a file or folder of your own
paradigms: []  # names or patterns, such as [npz*,mvrr]; empty means all
limit: null  # the first N items of each paradigm
precision: auto  # of the language model: fp32 if it fits, whatever the probe was trained in
nll_limit: 500  # test sentences for the language-model loss; null means all
