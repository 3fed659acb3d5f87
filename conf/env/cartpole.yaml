# A compiled env that matches Gymnasium's CartPole-v1 step for step.
kind: cartpole
max_episode_steps: 500
wrappers: []
eval: {}
