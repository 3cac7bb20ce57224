# Defaults for --params. Any key of the experiment can be given there too, by its dotted path.

# A file in conf/base/experiments/, or the path of one.
experiment: cartpole

# These never change a score.
output_dir: data
launcher: joblib # or sequential, dask or slurm
n_jobs: -1 # every core
tracking: true # MLflow

# For launcher=slurm. docs/reference.md has the other keys.
slurm:
  partition: null # the cluster's default
  time: 4h # a job that reaches it saves, and is queued again
  memory: null # such as 4G
  gpus: 0
  runs_per_job: 1
