# Defaults for --params. Any key of the experiment can be given there too, by its dotted path.

# A file in conf/base/experiments/, or the path of one.
experiment: cartpole

# These never change a score.
output_dir: data
launcher: joblib # or sequential, or dask
n_jobs: -1 # every core
tracking: true # MLflow
