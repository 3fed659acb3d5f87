# Compiled. A point starts at the origin and moves at most 0.1 a step along each axis. It is paid 1
# for entering the target, but starts in a pen that opens the other way.
kind: pointmass
max_episode_steps: 300
target: [2, -2, 5, 2]  # left, bottom, right, top
walls:
  - [0.6, -0.6, 0.8, 0.6]
  - [-0.6, 0.6, 0.8, 0.8]
  - [-0.6, -0.8, 0.8, -0.6]
wrappers: []
eval: {}
