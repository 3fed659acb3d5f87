# @package _global_
# Skills for the point mass, on an empty plane.
defaults:
  - override /env: pointmass
  - override /agent: skills
  - override /replay: uniform

max_steps: 30_000
env:
  walls: []
  target: null
agent:
  gamma: 0.9
  goal_steps: 20
  curriculum_steps: 5000
  goals:
    groups:
      - {name: x, ranges: [[-1, 1]], relative: true}
      - {name: y, ranges: [[-1, 1]], relative: true}
optim:
  lr: 3e-3
  max_grad_norm: null
eval:
  episodes: 200
