# Hydra's root. A recipe, merged with those it extends, fills the `recipe` group.
defaults:
  - recipe: null
  - _self_
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

hydra:
  output_subdir: null
  job:
    name: builder
    chdir: false
