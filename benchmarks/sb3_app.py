"""A Hydra app that trains Stable-Baselines3's SAC on Pendulum, at `pendulum_sac`'s settings."""

import json
from pathlib import Path

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig
from scoring import score

ConfigStore.instance().store("sac", {"lr": 3e-3, "gamma": 0.98, "seed": 0})


@hydra.main(None, "sac", version_base="1.3")
def train(config: DictConfig) -> None:
    import torch
    from stable_baselines3 import SAC
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)  # the runs share the cores, so more threads would only contend
    model = SAC(
        "MlpPolicy",
        make_vec_env("Pendulum-v1", 4),  # one update of 256 for every four steps
        learning_rate=config.lr,
        gamma=config.gamma,
        learning_starts=1000,
        tau=0.02,
        ent_coef="auto_0.1",
        policy_kwargs={"net_arch": [64, 64]},
        seed=config.seed,
        device="cpu",
    ).learn(20_000)
    folder = Path(HydraConfig.get().runtime.output_dir)
    model.save(folder / "model")
    found = score(lambda obs: model.predict(obs, deterministic=True)[0], "Pendulum-v1", 100, 10_000)
    (folder / "result.json").write_text(json.dumps([config.lr, config.gamma, found]))


if __name__ == "__main__":
    train()
