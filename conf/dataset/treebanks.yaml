# Several treebanks, one in each subfolder, as in a UD release. Each weighs the same.
# A name is a subfolder (UD_French-GSD) or a language (French); [A,B] gives several.
kind: treebanks
label: treebanks
folder: ???
include: null   # read only these
train_on: null  # train only on these; all are scored
hold_out: null  # keep these out of train and dev
without_train: split  # a treebank with no train file is split at random, or with `score` only scored
split_seed: 0
