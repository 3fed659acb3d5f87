# Gymnasium's MuJoCo tasks. Needs the extra `mujoco`.
defaults:
  - gym
  - _self_

id: HalfCheetah-v5
