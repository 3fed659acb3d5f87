# Logs only to the console, because a run writes its own train.log with or without Hydra.
version: 1
formatters:
  brief:
    format: "%(asctime)s %(message)s"
    datefmt: "%H:%M:%S"
handlers:
  console:
    class: hucc.training.metrics.display.ConsoleHandler
    formatter: brief
root:
  level: INFO
  handlers: [console]
disable_existing_loggers: false
