"""The `model` group: loading a network, reading or editing its layers, and pooling to words."""
