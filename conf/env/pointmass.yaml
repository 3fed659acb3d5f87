# A compiled env. A point starts at the origin and moves at most 0.1 per step along each axis. It
# gets a reward of 1 for entering the target, but starts in an enclosure that opens away from it.
kind: pointmass
max_episode_steps: 300
target: [2, -2, 5, 2]  # left, bottom, right, top
walls:
  - [0.6, -0.6, 0.8, 0.6]
  - [-0.6, 0.6, 0.8, 0.8]
  - [-0.6, -0.8, 0.8, -0.6]
wrappers: []
eval: {}
