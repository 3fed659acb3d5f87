defaults:
  - _self_
  - env: cartpole
  - model: mlp
  - replay: prioritized
  - optim: adam
  - actors: null
  - agent: apex  # after the groups in which an agent may pick other defaults
  - experiment: null
  - override hydra/job_logging: console
  - override hydra/launcher: local
  - override hydra/sweeper: hucc

seed: 0
init_from: null         # a run, a sweep, a checkpoint or a file of weights to start from
init_parts: null        # takes only these modules of it, such as [pi] or [q.towers]
device: auto            # the learner's: auto (a GPU unless the model is small), cpu, cuda, cuda:N or mps
max_steps: 100_000      # environment steps
final_updates: 0        # extra learner updates after max_steps is reached
max_time_s: null        # a limit on training seconds, summed over all attempts
stop_at_return: null    # stop once an evaluation is at least this good
deterministic: false    # actors and learner take turns, so a seed reproduces the weights exactly
inference: auto         # compiled, torch, or auto, which is compiled if the code is capturable
dump_state_counts: null # log the number of distinct states visited, every this many steps
state_count_bonus: 0    # adds this / sqrt(visits to the next state) to the learner's reward
callbacks: []           # subclasses of hucc.Callback: [mine:Plot,{kind:mine:Patience,evaluations:5}]

actors:
  threads: 1
  first_rank_threads: null  # with several ranks, `threads` for rank 0, which also evaluates
  envs_per_thread: 16
  # The devices for inference, such as [cuda:1,cuda:2]. `spare` means the GPUs that the learner does
  # not use.
  devices: null
  threads_per_device: null  # if set, `threads` is this times the number of devices
  copies_per_device: 1  # copies of the torch model; each batches its own threads' requests
  precision: float32    # or bfloat16 or float16; compiled kernels that lack it refuse it
  max_batch: null       # the most rows per torch call; null allows all of a device's envs
  sync_interval: 4      # updates between sending the weights to the actors
  ray: null             # set by actors=ray, which runs the actors on Ray workers
  stuck_after_s: 120    # the run fails if one env step takes longer than this

learner:
  graph: auto           # records the update and reruns it without Python, if it can; true; or false
  compiled: true        # with false, graph=auto leaves every update to torch
  precision: float32    # or bfloat16, for the networks' products; weights and losses stay float32
  torch_compile: null   # a backend of torch.compile, such as inductor
  threads: null         # null uses 1 for a small model, otherwise the CPUs that no busy actor needs

eval:
  interval: 5000        # steps (or final updates) between evaluations; null: only at the end
  episodes: 10
  envs: 10
  max_episode_steps: 10_000  # for an env with no limit of its own; a lower value cuts any env
  function: null        # module:function that replaces the agent's evaluation

log:
  interval: 1000        # environment steps (or final updates) between lines of metrics.jsonl

video:
  enabled: false        # record an evaluation episode on a background thread
  interval_s: 300       # the minimum time between videos; the last evaluation is always recorded

visdom:                 # streams this run to a Visdom server; `hucc monitor` needs none of these
  enabled: false
  host: localhost
  port: 8097
  env: null             # the Visdom environment; null uses the run folder's name
  offline: false        # write only the logfile (visdom.log by default), without a server
  logfile: null         # for Visdom's replay_log; a relative path is within the run folder

checkpoint:
  interval_s: 300
  keep: 2               # newest checkpoints to keep; null keeps all; 1 leaves no fallback
  keep_best: false      # also keep the best evaluation's weights, as checkpoints/best.npz
  keep_evaluated: false # also keep every evaluation's weights, as checkpoints/eval-STEP.npz
  keep_replay: null     # keep the replay after the run finishes; null means only if deterministic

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
