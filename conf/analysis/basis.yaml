# Refit on the probe's top neurons, beside random neurons and the axes of a rotated space.
kind: basis
label: basis
sizes: [8, 32, 128]  # how many neurons to keep; those below the model's width are used
draws: 3  # random choices of neurons, and rotations
seed: 0
