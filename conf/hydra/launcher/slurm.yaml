# hydra/launcher=slurm: a Slurm job for each build. Needs the `slurm` extra, and a cache.dir and
# output_dir that every node sees. For a GPU, add hydra.launcher.gpus_per_node=1.
defaults:
  - submitit_slurm

timeout_min: 120
cpus_per_task: 4
mem_gb: 16
array_parallelism: 32
