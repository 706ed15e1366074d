# Your own audio with TextGrids or CoNLL-U: each split is a folder or a file.
# See docs/reference/data.md.
defaults:
  - override /target@_global_.target: phonemes

kind: speech
label: speech
train: null
dev: null
test: null
alignments: null
speaker_pattern: null
split_seed: 0
parser: null
language: en
stanza_dir: null
punctuation: none
