# Runs the actors in other processes, on any machine of a Ray cluster. Needs the extra `ray`. Each
# worker runs actors.threads threads, with actors.envs_per_thread envs per thread.
ray:
  workers: 2
  address: null  # auto or HOST:PORT; null starts a private Ray on this machine
  gpus: 0        # GPUs per worker, for inference, such as 0.25
  shipment: 256  # items that a worker gathers, for up to 0.1 s, before it sends them
