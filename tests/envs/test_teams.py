"""An env is a team only if its config says so."""

from contextlib import closing

import pytest
from helpers import tiny
from unusual_envs import env_of

import hucc
from hucc.config.compatibility import require_compatible


class Solo(hucc.AgentConfig):
    def build(self, spaces):
        raise NotImplementedError


class Together(Solo):
    plays_teams = True


def switches(agent, shape=(3, 3), **settings):
    env = env_of("Shapes", args={"shape": shape, "sizes": [2, 2, 2]}, **settings)
    return tiny(env=env, agent={"kind": agent})


@pytest.mark.parametrize("agent", ["apex", "ppo", "r2d2"])
def test_no_agent_takes_three_switches_for_a_team(agent):
    with hucc.setup_training(switches(agent)) as setup:
        assert f"agent     {agent}\n" in repr(setup)


@pytest.mark.parametrize("shape", [(3, 3), (3,)])
def test_a_declared_team_has_a_player_for_each_row(shape):
    with hucc.setup_training(switches("r2d2", shape, team=True)) as setup:
        assert "for a team of 3" in repr(setup)
        assert setup.agent.seat.space.shape == shape[1:]


@pytest.mark.parametrize(
    ("config", "fault"),
    [
        (switches("r2d2", (2, 3), team=True), r"env\.team: a team needs .* a row for each player"),
        (switches("r2d2", team=True, wrappers=["flatten"]), "flatten would mix the rows"),
        (switches("ppo", team=True), r"not a team.*Compatible agents: agent=r2d2\."),
    ],
)
def test_a_team_that_cannot_be_played_is_refused(config, fault):
    with pytest.raises(hucc.ConfigError, match=fault):
        hucc.setup_training(config)


def test_a_users_agent_gets_a_team_only_if_it_declares_that():
    solo, together = (switches(f"{__name__}:{name}", team=True) for name in ("Solo", "Together"))
    with closing(solo.env.build(1)) as envs:
        assert require_compatible(together, envs.spaces) == []
        with pytest.raises(hucc.ConfigError, match="give Solo plays_teams = True"):
            require_compatible(solo, envs.spaces)
