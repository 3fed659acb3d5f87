import itertools

import numpy as np
import pyspiel
import pytest
from helpers import fill, tiny, unbounded
from openspiel_hanabi import VARIANTS, build, choose, compare

import hucc

# In the saved bytes of a game: the first card of the first hand, and a card's and a hand's size.
HANDS, CARD, HAND = 91, 6, 30


def play(envs, steps, care=0.9, seed=0):
    """Yields each observation, the actions taken on it, and the step."""
    seen, rng = envs.reset(seed), np.random.default_rng(seed)
    for _ in range(steps):
        actions = choose(seen, rng, care)
        step = envs.step(actions)
        yield seen, actions, step
        seen = step.observation


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.slow
def test_moves_scores_and_observations_equal_openspiels(variant):
    assert set(compare(variant, games=200)) >= {"lost", "deck"}


def test_the_two_player_spaces():
    spaces = build(1, sad=True).spaces
    widths = {key: space.shape for key, space in spaces.observation.items()}
    assert widths == {
        "observation": (2, 658),
        "greedy_action": (2, 55),
        "action_mask": (2, 21),
        "_own_cards": (2, 5),
    }
    assert spaces.action.nvec.tolist() == [21, 21]


def test_tiny_hanabi_pays_as_openspiels_does():
    game, envs = pyspiel.load_game("tiny_hanabi"), tiny(env={"kind": "tiny_hanabi"}).env.build(40)
    for first, reply in itertools.product(range(3), repeat=2):
        cards = envs.reset(seed=0)["observation"][:, :, 2:4].argmax(2)
        assert not envs.step(np.tile([first, 3], (40, 1))).terminated.any()
        step = envs.step(np.tile([3, reply], (40, 1)))
        assert step.terminated.all()
        for deal, reward in zip(cards, step.reward, strict=True):
            state = game.new_initial_state()
            for action in (*deal, first, reply):
                state.apply_action(action)
            assert reward == state.returns()[0]
    assert len(np.unique(cards, axis=0)) == 4


def test_bomb_scoring_and_the_limit_on_moves():
    def scores(**settings):
        totals, over = np.zeros(300), np.zeros(300, bool)
        for _, _, step in play(build(300, lives=1, **settings), 12, care=0.7):
            totals += step.reward * ~over
            over |= step.terminated
        return totals, over

    (kept, lost), (zeroed, _), (docked, _) = scores(bomb=1), scores(bomb=0), scores(bomb=-1)
    assert set(kept[lost]) >= {0, 1, 2}
    np.testing.assert_array_equal(zeroed, np.where(lost, 0, kept))
    np.testing.assert_array_equal(docked, np.where(lost, np.maximum(kept - 1, 0), kept))
    forfeited, over = scores(bomb=1, max_moves=12)
    assert over.all()
    np.testing.assert_array_equal(forfeited, np.where(lost, kept, 0))


def test_an_illegal_move_is_refused():
    envs = build(1)
    envs.reset(seed=0)
    for move in (0, 20, 21, -1):  # a discard with all hints in hand, a pass, and none at all
        with pytest.raises(ValueError, match=f"move {move} is not legal"):
            envs.step([[move, 20]])


def test_the_greedy_move_is_shown_and_tells_no_one_their_own_cards():
    """Two games differ only in one player's hand, and that player sees the same in both."""
    for holder, greedy in [(0, 5), (0, 6), (1, 10), (1, 15)]:  # its own plays, and hints to it
        envs = build(2, sad=True, beliefs=True)
        envs.reset(seed=0)
        games = envs.state["env.game"]
        games[1] = games[0]
        hands = games[:, HANDS : HANDS + 2 * HAND].reshape(2, 2, 5, CARD)
        hands[:, :, :, :2] = [4, 4]  # blue fives, which the executed hint points at
        hands[0, holder, :2, :2], hands[1, holder, :2, :2] = [[0, 0], [1, 1]], [[1, 1], [0, 0]]
        envs.buffers.action[:], envs.greedy_action[:] = [14, 20], [greedy, 20]
        envs.native.step()
        for name, rows in envs.buffers.observation.items():
            if name != "obs._own_cards":
                np.testing.assert_array_equal(rows[0, holder], rows[1, holder], name)
        shown = envs.buffers.observation["obs.greedy_action"]
        assert (shown[0, 1 - holder] != shown[1, 1 - holder]).any()  # the partner sees what it may
        kind = {5: 0, 6: 0, 10: 2, 15: 3}[greedy]
        assert shown[0, holder, 2:6].tolist() == np.eye(4)[kind].tolist()


def test_a_greedy_move_that_is_made_is_encoded_as_the_last_move_is():
    for seen, actions, step in play(build(20, sad=True), 60):
        last, greedy = (
            step.final_observation["observation"],
            step.final_observation["greedy_action"],
        )
        last = np.where(step.terminated[:, None, None], last, step.observation["observation"])[
            ..., 253:308
        ]
        greedy = np.where(step.terminated[:, None, None], greedy, step.observation["greedy_action"])
        mover, rows = seen["action_mask"][..., -1].argmin(1), np.arange(20)
        informed = np.where(
            actions[rows, mover] < 10, 1 - mover, mover
        )  # whose cards it isn't about
        np.testing.assert_array_equal(greedy[rows, informed], last[rows, informed])
        assert (greedy <= last).all()


def test_actors_give_the_env_their_greedy_move():
    def agreement(epsilon):
        agent = {"kind": "r2d2", "epsilon": epsilon, "epsilon_spread": 0}
        with hucc.setup_training(
            unbounded(env={"kind": "tiny_hanabi", "sad": True}, agent=agent)
        ) as setup:
            fill(setup, 500)
            steps = setup.source.replay.steps.copy(0, 10**6)[1]
        made, greedy = steps["obs.observation"][:, 1, 4:], steps["obs.greedy_action"][:, 1]
        return (made == greedy).all(1)[made.any(1)].mean()

    assert agreement(0) == 1
    assert agreement(1) == pytest.approx(1 / 3, abs=0.1)


def test_beliefs_and_labels_by_hand():
    for seen, _, _ in play(build(10, beliefs=True), 70):
        vector = seen["observation"]
        fireworks = (vector[..., 167:192].reshape(10, 2, 5, 5) * np.arange(1, 6)).sum(-1)
        gone = np.add.reduceat(vector[..., 203:253].reshape(10, 2, 5, 10), [0, 3, 5, 7, 9], -1)
        left = [3, 2, 2, 2, 1] - gone - (np.arange(5) < fireworks[..., None])
        weights = vector[..., 308:].reshape(10, 2, 10, 35)[..., :25] * left.reshape(10, 2, 1, 25)
        expected = 255 * weights / weights.sum(-1, keepdims=True).clip(1)
        np.testing.assert_allclose(seen["beliefs"].reshape(10, 2, 10, 25), expected, atol=0.51)

        own = vector[:, ::-1, :125].reshape(10, 2, 5, 25)  # as the partner sees them
        color, rank = np.divmod(own.argmax(-1), 5)
        due = np.take_along_axis(fireworks, color, -1)
        np.testing.assert_array_equal(
            seen["_own_cards"], own.any(-1) * np.select([rank == due, rank < due], [1, 2], 3)
        )


def test_other_play_is_the_same_game_in_each_players_own_colours():
    extras = {"sad": True, "beliefs": True}
    shuffled, plain = build(30, other_play=True, **extras), build(30, **extras)
    seen, rng = shuffled.reset(seed=0), np.random.default_rng(0)
    plain.reset(seed=0)
    colors = shuffled.state["env.colors"][:, :2].copy()
    is_true = (colors == np.arange(5)).all(2)
    assert is_true.any(1).all()
    assert 5 < is_true[:, 0].sum() < 25
    for _ in range(25):
        for player in (0, 1):
            actions = choose(seen, rng, care=1)
            # The same game, repainted in this player's colours, and seen with no shuffle.
            games, own = shuffled.state["env.game"].copy(), colors[:, player]
            rows = np.arange(30)[:, None]
            games[:, :50] = own[rows, games[:, :50] // 5] * 5 + games[:, :50] % 5
            games[rows, 56 + own] = games[:, 56:61].copy()
            discards = games[:, 61:86].reshape(30, 5, 5)
            discards[rows, own] = discards.copy()
            cards = games[:, HANDS : HANDS + 2 * HAND].reshape(30, 10, CARD)
            cards[..., 0] = own[rows, cards[..., 0]]
            cards[..., 2] = sum((cards[..., 2] >> c & 1) << own[:, c, None] for c in range(5))
            plain.state["env.game"][:] = games
            expected, step = plain.step(actions), shuffled.step(actions)
            for key, values in step.observation.items():
                np.testing.assert_array_equal(
                    values[:, player], expected.observation[key][:, player]
                )
            seen = step.observation
            assert not step.terminated.any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("env=hanabi env.players=6", "env.players"),
        ("env=hanabi env.players=5 env.colors=1", "5 hands of 4 are more than the deck's 10"),
        (
            "env=hanabi agent=r2d2 env.wrappers=[{kind:frame_stack,depth:2}]",
            "would mix the rows of different players",
        ),
        ("env=hanabi", "Compatible agents: agent=r2d2"),
        ("env=tiny_hanabi agent=r2d2 agent.aux_weight=1", "agent.aux_weight: needs"),
        ("agent=r2d2 agent.burn_in=9", "agent.burn_in: 9 is more than agent.length"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(hucc.ConfigError, match=message):
        hucc.setup_training(hucc.compose(*settings.split()))
