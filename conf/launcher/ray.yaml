# @package _global_
# A local Ray, or a cluster with hydra.launcher.ray.init.address=auto. Needs the extra `ray`.
defaults:
  - override /hydra/launcher: ray

hydra:
  launcher:
    ray:
      init:
        address: null
        include_dashboard: false
      remote:
        num_cpus: 1
        num_gpus: null  # one for each job, if Ray has GPUs and `device` is auto or cuda
