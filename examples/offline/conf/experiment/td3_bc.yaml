# @package _global_
# TD3+BC with its published settings. Give the env and replay.dataset.
defaults:
  - override /agent: td3

max_steps: 500_000  # updates, each with two steps of the critics
env:
  wrappers: [normalize]
agent:
  learner: td3_bc:Td3Bc
