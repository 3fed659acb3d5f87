# Actors in other processes, on any machine of a Ray cluster. Needs the extra `ray`. Each worker has
# actors.threads threads of actors.envs_per_thread envs.
ray:
  workers: 2
  address: null  # auto or HOST:PORT; null starts a private Ray on this machine
  gpus: 0        # for each worker's inference, such as 0.25
  shipment: 256  # items that a worker gathers, for up to 0.1 s, before it sends them
