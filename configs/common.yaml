# Hydra itself writes nothing in a single run, and leaves the working directory alone.
defaults:
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none
  - _self_

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs/sweep-${now:%Y%m%d-%H%M%S-%f}
    subdir: ${hydra.job.num}
  help:
    template: |
      Usage: rqiqn ${hydra.job.config_name} key=value ... [--multirun] [--config-dir DIR]

      Keys and their values:

      $CONFIG
