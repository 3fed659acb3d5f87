defaults:
  - _self_
  - env: cartpole
  - model: mlp
  - agent: apex
  - replay: prioritized
  - optim: adam
  - actors: null
  - experiment: null
  - override hydra/job_logging: console
  - override hydra/launcher: local
  - override hydra/sweeper: hucc

seed: 0
init_from: null         # a run, a checkpoint or a file of weights to start from
device: auto            # the learner's: auto, cpu, cuda, cuda:N or mps
max_steps: 100_000      # environment steps
final_updates: 0        # of the learner alone, once max_steps have been taken
max_time_s: null        # training seconds, over all attempts
stop_at_return: null    # stop once an evaluation is at least this good
deterministic: false    # actors and learner take turns, so a seed fixes the weights to the bit
inference: auto         # compiled, torch, or auto: compiled where it covers the model
dump_state_counts: null # every so many steps, logs how many distinct states training has reached
state_count_bonus: 0    # the learner's reward gains this / sqrt(visits to the state reached)

actors:
  threads: 1
  first_rank_threads: null  # with several learners, those of the one that logs and evaluates
  envs_per_thread: 16
  devices: null         # for inference, such as [cuda:1,cuda:2]; spare: the GPUs the learner leaves
  threads_per_device: null  # in place of `threads`
  copies_per_device: 1  # of the model in torch; each batches the requests of its own threads
  precision: float32    # or bfloat16; or float16, where actors run the model in torch
  max_batch: null       # most rows in one torch call; null takes all the envs of a device
  sync_interval: 4      # updates between weights sent to the actors
  ray: null             # actors=ray moves them to Ray's workers
  stuck_after_s: 120    # the watchdog ends a run in which one step of an env takes longer

learner:
  compiled: true        # MLPs learn in compiled kernels, on up to four CPU threads; false uses torch
  precision: float32    # or bfloat16: networks run under autocast, and weights and losses stay float32
  torch_compile: null   # a backend of torch.compile, such as inductor
  threads: null         # null takes 1 for a small model, or else the CPUs left over

eval:
  interval: 5000        # environment steps; null evaluates only at the end
  episodes: 10
  envs: 10
  max_episode_steps: 10_000
  function: null        # module:function, in place of the agent's own evaluation

log:
  interval: 1000        # environment steps between lines of metrics.jsonl; or final updates

video:
  enabled: false        # films an evaluation episode, off the training thread
  interval_s: 300       # the least time between two; the last evaluation is always filmed

visdom:                 # streams this run to a server; `hucc monitor` needs none of these
  enabled: false
  host: localhost
  port: 8097
  env: null             # null takes the run folder's name
  offline: false        # only writes the logfile, by default visdom.log
  logfile: null         # for Visdom's replay_log; a relative path is within the run folder

checkpoint:
  interval_s: 300
  keep: 2               # the newest; null keeps all. With 1 there is none to fall back on
  keep_replay: null     # once the run has finished; null keeps it only if deterministic

hydra:
  job:
    name: train
  output_subdir: null   # the run folder holds the resolved config
  help:
    app_name: hucc train
    header: |
      usage: hucc train [-m] [--config-dir DIR] [KEY=VALUE ...]

        hucc train experiment=cartpole_apex          a preset
        hucc train env=gym env.id=Acrobot-v1         any Gymnasium env
        hucc train hydra.run.dir=DIR                 resumes the run in DIR
        hucc train -m optim.lr=1e-3,3e-3 seed=0,1,2  a sweep, on this machine

      --config-dir DIR             adds groups and presets of your own
      hydra.sweep.dir=DIR          a sweep's folder; repeating the command runs what is left
      hydra/launcher=slurm         submits a sweep to SLURM
      hydra.launcher.KEY=VALUE     such as mem_gb, gres, runs_per_job and dry_run
      --cfg job                    prints the config, and trains nothing
    footer: |
      The files in hucc's conf/ explain each key. `--cfg hydra -p hydra.launcher` lists the
      launcher's keys, and --hydra-help Hydra's own options.
