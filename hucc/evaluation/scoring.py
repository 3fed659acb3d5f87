"""Scores a policy on seeded episodes."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait

import numpy as np

from hucc.agents.base import Agent
from hucc.config import Config
from hucc.config.compatibility import same_layout
from hucc.core.cancellation import cancel_when
from hucc.core.devices import device_of, prepare_thread
from hucc.core.errors import ConfigError, EvaluationError
from hucc.core.schema import load_object, packaged_defaults
from hucc.core.seeding import derive_seed, random_state, restore_random_state, seed_globals
from hucc.core.watchdog import POLL_S, stuck_message
from hucc.envs.info import InfoTotals
from hucc.envs.vector import VectorEnv
from hucc.envs.wrappers.chain import WrapperStack
from hucc.evaluation.policy import Policy, fastest_form
from hucc_launch.common.errors import one_line

_CANCEL_TIMEOUT_S = 2.0
_DEFAULT_CAP = packaged_defaults("config")["eval"]["max_episode_steps"]

Metrics = Mapping[str, float]
Evaluate = Callable[[Policy, VectorEnv, Config], Metrics]


def longest_episode(envs: VectorEnv, config: Config) -> int:
    """Returns the steps after which hucc cuts an episode that the env has not ended.

    That is never short of the env's own limit, unless the user has lowered the cap.
    """
    cap = config.eval.max_episode_steps
    return cap if cap < _DEFAULT_CAP else max(cap, envs.max_episode_steps or 0)


def play_episodes(policy: Policy, envs: VectorEnv, config: Config) -> Metrics:
    """Plays `eval.episodes` greedy episodes, from the same seeds every time.

    Each env plays a fixed number of episodes, because counting the first episodes to end would
    favour short ones.
    """
    size, longest = len(envs), longest_episode(envs, config)
    returns, lengths, cut, info = [], [], 0, envs.episode_info
    totals = InfoTotals(info.settings, warns=False)
    act = policy if config.inference == "torch" else fastest_form(policy, size)
    for first in range(0, config.eval.episodes, size):
        playing = np.arange(size) < config.eval.episodes - first
        count = int(playing.sum())
        total, length = np.zeros(size), np.zeros(size, np.int64)
        observation = envs.reset(derive_seed(config.seed, "eval", first))
        act.reset()
        for _ in range(longest):
            observation, reward, terminated, truncated, _ = envs.step(act(observation))
            total += reward * playing
            length += playing
            if np.count_nonzero(ended := playing & (terminated | truncated)):
                totals.add(info.finished[row] for row in np.flatnonzero(ended))
                playing &= ~ended
                if not playing.any():
                    break
        totals.add(info.running[row] for row in np.flatnonzero(playing))
        cut += int(playing.sum())
        returns += total[:count].tolist()
        lengths += length[:count].tolist()
    totals.reported |= info.reported
    scores = {
        "eval/return": float(np.mean(returns)),
        "eval/return_std": float(np.std(returns)),
        "eval/episode_length": float(np.mean(lengths)),
        **{f"eval/info/{key}": total / count for key, (total, count) in totals.take().items()},
    }
    if cut or envs.max_episode_steps is None or longest < envs.max_episode_steps:
        scores["eval/cut_share"] = cut / config.eval.episodes
    return scores


def evaluation_function(config: Config, agent: Agent) -> Evaluate:
    """Returns `eval.function` if it is set, else the agent's evaluation, else `play_episodes`."""
    if config.eval.function is None:
        own: Evaluate = agent.evaluate or play_episodes
        return own
    function: Evaluate = load_object(config.eval.function, "eval.function")
    return function


def build_eval_envs(config: Config) -> VectorEnv:
    """Builds the evaluation envs, without hucc's wrappers."""
    config.require_values("env")
    try:
        with config.secrets.redacting_errors():
            return config.env.for_evaluation().build(min(config.eval.envs, config.eval.episodes))
    except ConfigError as error:
        if not str(error).startswith(tuple(f"env.{key}" for key in config.env.eval)):
            raise
        raise ConfigError(f"env.eval{str(error).removeprefix('env')}") from error


def wrap_as_trained(bare: VectorEnv, wrapping: WrapperStack) -> VectorEnv:
    """Applies a saved run's wrappers to envs whose settings may have changed since."""
    if not same_layout(bare.spaces, wrapping.inner):
        raise ConfigError(
            f"env: these settings change its spaces to {tuple(bare.spaces)}, and the agent was "
            f"trained on {tuple(wrapping.inner)}. Remove those overrides, or undo that change."
        )
    return wrapping.wrap(bare, training=False)


def run_evaluation(
    evaluate: Evaluate,
    policy: Policy,
    envs: VectorEnv,
    config: Config,
    should_cancel: Callable[[], bool] = lambda: False,
) -> dict[str, float] | None:
    """Runs `evaluate`, and then restores the state of the global random generators.

    The evaluation runs on another thread, so that this thread can detect a stuck env and poll
    `should_cancel`.

    Returns:
        The metrics, or None if `should_cancel` returned true first.

    Raises:
        EvaluationError: The evaluation raised an exception, or its envs are stuck.
    """
    result: Future[Metrics] = Future()
    cancelled = threading.Event()

    def work() -> None:
        prepare_thread(device_of(policy.model))
        try:
            with cancel_when(cancelled.is_set):
                scores = evaluate(policy, envs, config)
            if not isinstance(scores, Mapping):
                raise TypeError(f"it should return metrics by name, not {scores!r}")
            result.set_result({name: float(value) for name, value in scores.items()})
        except BaseException as error:
            result.set_exception(error)

    generators = random_state()
    seed_globals(derive_seed(config.seed, "eval"))
    threading.Thread(target=work, name="evaluation", daemon=True).start()
    try:
        if not _watch(result, envs, config.actors.stuck_after_s, should_cancel):
            return None
        if error := result.exception():
            raise EvaluationError(f"the evaluation failed: {one_line(error)}") from error
        return dict(result.result())
    finally:
        cancelled.set()
        wait([result], timeout=_CANCEL_TIMEOUT_S)
        restore_random_state(generators)


def _watch(
    result: Future[Metrics], envs: VectorEnv, limit_s: float, should_cancel: Callable[[], bool]
) -> bool:
    calls, stalled_s = envs.calls, 0.0
    while not wait([result], timeout=POLL_S).done:
        if should_cancel():
            return False
        same_call = envs.calls == calls and calls % 2 == 1
        calls, stalled_s = envs.calls, stalled_s + POLL_S if same_call else 0.0
        if stalled_s > limit_s:
            raise EvaluationError(stuck_message("the evaluation", "stepping its envs", limit_s))
    return True
