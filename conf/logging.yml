# A run prints its own progress and errors. Set a level to INFO to see Kedro's account as well.
version: 1
disable_existing_loggers: false
formatters:
  short:
    format: "%(levelname)s %(name)s: %(message)s"
handlers:
  console:
    class: logging.StreamHandler
    formatter: short
    stream: ext://sys.stderr
loggers:
  kedro:
    level: WARNING
  # These two repeat every error, and suggest --from-nodes where a plain rerun is the cure.
  kedro.pipeline.node:
    level: CRITICAL
  kedro.runner:
    level: CRITICAL
  # It remarks on every run of only some nodes.
  kedro_viz.integrations.kedro.run_hooks:
    level: ERROR
root:
  handlers: [console]
