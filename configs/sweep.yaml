# What Hydra's launchers are given. Each job's own settings are composed from train.yaml.
job: 0
hydra:
  output_subdir: null
  sweep:
    subdir: ""
  job:
    chdir: false
defaults:
  - _self_
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none
