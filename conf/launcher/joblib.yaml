# @package _global_
# Parallel fits on this machine. Needs the extra `joblib`.
defaults:
  - override /hydra/launcher: joblib

hydra:
  launcher:
    n_jobs: -1  # one for each core, and at most four for each GPU
    batch_size: 1
