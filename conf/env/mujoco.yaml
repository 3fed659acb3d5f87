# Gymnasium's MuJoCo tasks. Needs the extra `mujoco`. The presets mujoco_ppo, mujoco_sac and
# mujoco_td3 have the standard settings, while the defaults of `agent=sac` suit smaller tasks.
defaults:
  - gym
  - _self_

id: HalfCheetah-v5
