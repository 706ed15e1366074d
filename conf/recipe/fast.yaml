# A null takes the value that suits the probe and the target; the run's config.yaml shows it.
label: fast
schedule: linear
optimizer: null
learning_rate: null
epochs: null
min_steps: null
max_steps: null
warmup_steps: null
patience: null
batch_words: null
batch_sentences: null
scaling: null
start: null
