"""OpenSpiel's answers for the games that can be solved."""

import json

import pyspiel


def load(env):
    if env.kind == "kuhn_poker":
        return pyspiel.load_game("kuhn_poker")
    return pyspiel.load_game("liars_dice", {"numdice": env.dice, "dice_sides": env.faces})


def legal_actions(env):
    """By information state."""
    found, waiting = {}, [load(env).new_initial_state()]
    while waiting:
        state = waiting.pop()
        if state.current_player() >= 0:
            found[state.information_state_string()] = state.legal_actions()
        waiting += map(state.child, state.legal_actions())
    return found


def score(env, path):
    """The exploitability of a policy file, and its value to the first player."""
    game, chances = load(env), json.loads(path.read_text())
    legal = legal_actions(env)
    assert chances.keys() == legal.keys()
    policy = pyspiel.TabularPolicy(
        {name: list(zip(legal[name], row, strict=True)) for name, row in chances.items()}
    )
    value = pyspiel.expected_returns(game.new_initial_state(), policy, -1, True, 0.0)[0]
    return pyspiel.exploitability(game, policy), value
