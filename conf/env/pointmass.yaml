# Compiled. A point starts at the origin and moves at most 0.1 a step along each axis. It is paid 1
# for entering the target, which is behind a wall. Rectangles are [left, bottom, right, top].
kind: pointmass
max_episode_steps: 200
target: [2.2, -4, 4, -1]
walls:
  - [2, -4, 2.2, 1]
  - [-4.2, -4.2, 4.2, -4]
  - [-4.2, 4, 4.2, 4.2]
  - [-4.2, -4, -4, 4]
  - [4, -4, 4.2, 4]
wrappers: []
eval: {}
