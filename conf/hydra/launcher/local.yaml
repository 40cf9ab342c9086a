# hydra/launcher=local: jobs side by side on this machine. Needs the `joblib` extra.
defaults:
  - joblib

n_jobs: 4 # calibration already uses several cores, and each job holds a model in memory
