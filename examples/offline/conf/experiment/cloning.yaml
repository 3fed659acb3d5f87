# @package _global_
# Behaviour cloning, with the networks of TD3+BC. Give the env and replay.dataset.
defaults:
  - override /agent: td3

max_steps: 1_000_000
env:
  wrappers: [normalize]
agent:
  learner: cloning:Cloning
  policy_delay: 1
