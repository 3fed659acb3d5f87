"""rejax's side of the benchmarks. It runs in its own environment, and prints its result as JSON.

Usage: run_rejax.py sac WIDTH UPDATES | sweep RATE,GAMMA,SEED... | cartpole SEED |
    ppo STEPS ENVS LENGTH RATE
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

# XLA's older CPU runtime is much faster for these programs than its default one.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_thunk_runtime=false")
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import rejax
from rejax.buffers import ReplayBuffer
from rejax.evaluate import evaluate


def sample_with_replacement(buffer: Any, size: int, key: Any) -> Any:
    """rejax's own sampler avoids duplicates, at a cost that grows with the buffer's capacity."""
    chosen = jax.random.randint(key, (size,), 0, buffer.num_entries)
    return jax.tree.map(lambda field: field[chosen], buffer.data)


def seconds_of(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start, result


def pendulum_sac(width: int, steps: int, **settings: Any) -> Any:
    return rejax.SAC.create(
        env="Pendulum-v1",
        hidden_layer_sizes=(width, width),
        agent_kwargs={"activation": "relu"},
        batch_size=256,
        buffer_size=steps,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        **settings,
    )


def sac(width: str, updates: str) -> dict[str, float]:
    trainer = pendulum_sac(int(width), int(updates) + 256, fill_buffer=256, learning_rate=3e-3)
    trainer, key = trainer.replace(eval_callback=lambda *_: ()), jax.random.PRNGKey(0)
    count = jax.jit(lambda key: trainer.train(key)[0].critic_ts).lower(key).compile()
    seconds, critics = seconds_of(count, key)
    return {"updates": int(critics.step), "seconds": seconds}


def sweep(*runs: str) -> dict[str, float]:
    """Compiles once for all runs. Each is scored at its end, by its greedy actions."""
    trainer = pendulum_sac(64, 20_000, num_envs=4, fill_buffer=1000, polyak=0.98)

    def score(trainer: Any, state: Any, key: Any) -> Any:
        def act(observation: Any, _: Any) -> Any:
            def greedy(actor: Any) -> Any:
                mean = actor._action_dist(observation[None]).mean()[0]
                return actor.action_loc + actor.action_scale * jax.numpy.tanh(mean)

            return trainer.actor.apply(state.actor_ts.params, method=greedy)

        return evaluate(act, key, trainer.env, trainer.env_params, 100, 200)[1].mean()

    @jax.jit
    def train(rate: float, gamma: float, key: Any) -> Any:
        return trainer.replace(eval_callback=score, learning_rate=rate, gamma=gamma).train(key)[1]

    settings = {run: json.loads(f"[{run}]") for run in runs}
    return {
        run: float(train(rate, gamma, jax.random.PRNGKey(seed))[-1])
        for run, (rate, gamma, seed) in settings.items()
    }


def ppo(steps: str, envs: str, length: str, rate: str) -> dict[str, float]:
    trainer = rejax.PPO.create(
        env="CartPole-v1",
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
        num_envs=int(envs),
        num_steps=int(length),
        num_epochs=4,
        num_minibatches=4,
        learning_rate=float(rate),
        max_grad_norm=0.5,
        total_timesteps=int(steps),
        eval_freq=int(steps),
        skip_initial_evaluation=True,
    )
    trainer, key = trainer.replace(eval_callback=lambda *_: ()), jax.random.PRNGKey(0)
    seconds, state = seconds_of(
        jax.jit(lambda key: trainer.train(key)[0]).lower(key).compile(), key
    )
    return {"steps": int(state.global_step), "seconds": seconds}


def cartpole(seed: str) -> dict[str, float]:
    """PPO at RL Baselines3 Zoo's settings. It stops as soon as ten greedy episodes average 475."""
    trainer = rejax.PPO.create(
        env="CartPole-v1",
        agent_kwargs={"activation": "tanh"},
        num_envs=8,
        num_steps=32,
        num_epochs=20,
        num_minibatches=1,
        learning_rate=1e-3,
        max_grad_norm=0.5,
        gamma=0.98,
        gae_lambda=0.8,
        ent_coef=0.0,
    )

    @jax.jit
    def score(state: Any) -> Any:
        def act(observation: Any, _: Any) -> Any:
            parameters, batch = state.actor_ts.params, observation[None]
            return trainer.actor.apply(parameters, batch, method="_action_dist").mode()[0]

        return evaluate(act, state.rng, trainer.env, trainer.env_params, 10, 500)[1].mean()

    state = trainer.init_state(jax.random.PRNGKey(int(seed)))
    iterate, total_s, found = jax.jit(trainer.train_iteration), 0.0, 0.0
    jax.block_until_ready(iterate(iterate(state)))  # compiles, for both kinds of state
    while found < 475 and state.global_step < 100_000:
        seconds, state = seconds_of(iterate, state)
        total_s, found = total_s + seconds, float(score(state))
    return {"seconds": total_s, "steps": int(state.global_step), "score": found}


if __name__ == "__main__":
    ReplayBuffer.sample = sample_with_replacement
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
