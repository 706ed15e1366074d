# The bits that it takes to send the training labels, if the probe learns as it goes.
kind: codelength
label: codelength
seed: 0  # orders the training sentences
