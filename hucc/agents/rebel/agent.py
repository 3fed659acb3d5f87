import functools
from collections.abc import Collection
from pathlib import Path

from hucc.agents.base import Agent, Objective
from hucc.agents.built_in import BuiltInAgent
from hucc.agents.protocols import GreedyPolicy, RunSettings
from hucc.agents.rebel.config import RebelConfig
from hucc.agents.rebel.policy import SubgameSolving
from hucc.agents.rebel.search import CPU_BATCH, Search
from hucc.agents.rebel.whole_games import require_memory, tree_bytes, write_policy
from hucc.core.errors import ConfigError
from hucc.core.seeding import derive_seed
from hucc.core.spaces import Field, Spaces
from hucc.envs.compiled.zero_sum import game_of
from hucc.envs.vector import VectorEnv
from hucc.models.tree import ScaledInitSpec, SpacesTree
from hucc.replay.writers import MAIN, ItemLayout
from hucc_launch.common.machine import usable_cpus


class Rebel(BuiltInAgent[RebelConfig]):
    objective = Objective("eval/exploitability", maximize=False)
    step_unit = "examples"
    act = Agent.act  # it has no exploring policy outside its solver

    def __init__(self, config: RebelConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        game = game_of(spaces)
        assert game is not None
        self._game, self._search = game, Search(config, game)
        self.policy_part = SubgameSolving(config, game, self._search)

    def check(self, config: RunSettings) -> None:
        if type(self).act is not Agent.act:
            raise ConfigError(
                f"agent: {type(self).__name__} overrides act, but ReBeL explores inside its solver "
                "and never calls it. Remove it, and use agent.exploration."
            )
        for key in ("env.wrappers", "dump_state_counts", "state_count_bonus"):
            if functools.reduce(getattr, key.split("."), config):
                raise ConfigError(
                    f"{key}: rebel solves subgames instead of stepping an env, so this setting "
                    "does not apply. Remove it."
                )
        self._require_memory(config, config.actors.envs)

    def model_spaces(self) -> SpacesTree:
        return {
            name: ScaledInitSpec(spaces, 0.01) for name, spaces in self._search.networks.items()
        }

    def item_layouts(self, stacks: Collection[str]) -> dict[str, ItemLayout]:
        config, hands, actions = self.config, self._game.hands, self._game.actions
        query = {"obs": Field((self._search.table.query_width,), "float32")}
        layouts = {MAIN: ItemLayout(query | {"target": Field((hands,), "float32")}, {}, 0, 0)}
        if config.policy_network:
            target = Field((hands, actions), "uint8" if config.policy_bits == 8 else "float32")
            fields = query | {"legal": Field((actions,), "bool"), "target": target}
            layouts["policy"] = ItemLayout(fields, {}, 0, 0, capacity=config.policy_capacity)
        return layouts

    def evaluate(
        self, policy: GreedyPolicy, envs: VectorEnv, config: RunSettings, path: Path | None = None
    ) -> dict[str, float]:
        """Computes the exact exploitability and value of the averaged recursive policy.

        The average is over `eval.episodes` samples. If `path` is given, it is also written there.
        """
        self._require_memory(config, 0)
        seed, threads = derive_seed(config.seed, "eval"), _evaluation_threads(config)
        profile = self._search.averaged_policy(policy.model, config.eval.episodes, seed, threads)
        if path:
            write_policy(profile, path)
        scores = dict(zip(("eval/exploitability", "eval/value"), profile.score(), strict=True))
        if self.config.policy_network:
            del profile
            scores["eval/policy_exploitability"] = self._search.network_policy(
                policy.model
            ).score()[0]
        return scores

    def _require_memory(self, config: RunSettings, games: int) -> None:
        """Raises ConfigError unless an evaluation and `games` self-play games fit in memory."""
        game, threads = self._game, _evaluation_threads(config)
        whole = max(threads * tree_bytes(game, tables=2), tree_bytes(game, tables=4))
        require_memory(game, whole)
        # The queries of a subgame's leaves take about as much as four tables.
        subgames = (games + threads * CPU_BATCH) * tree_bytes(game, 9, self.config.depth)
        require_memory(game, whole + subgames, "Lower agent.depth or actors.envs_per_thread.")


def _evaluation_threads(config: RunSettings) -> int:
    """Evaluation can use the CPUs of the actors and the learner, which are paused meanwhile."""
    return min(config.actors.threads + 1, usable_cpus(), config.eval.episodes)
