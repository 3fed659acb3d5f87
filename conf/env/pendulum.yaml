# A compiled env that matches Gymnasium's Pendulum-v1 step for step.
kind: pendulum
max_episode_steps: 200
wrappers: []
eval: {}
