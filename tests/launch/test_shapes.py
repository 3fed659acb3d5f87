import math

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from scipy import stats

from hucc_launch.common.errors import LaunchError
from hucc_launch.planning.shapes import expand


def runs(text, **options):
    parsed = OverridesParser.create().parse_overrides(text.split())
    return [" ".join(run) for run in expand(parsed, **options)]


def values(text, **options):
    return [float(run.partition("=")[2]) for run in runs(text, **options)]


def test_a_grid_crosses_every_list():
    assert runs("a=1,2 +b=x c=range(2)") == [f"a={a} +b=x c={c}" for a in (1, 2) for c in (0, 1)]
    assert runs("") == [""]


def test_zipped_keys_move_together():
    expected = ["a=1 c=x b=5", "a=1 c=x b=6", "a=2 c=y b=5", "a=2 c=y b=6"]
    assert runs("a=1,2 b=5,6 c=x,y", zipped=[["a", "c"]]) == expected


def test_draws_follow_their_distributions():
    uniform = values("a=interval(2,5)", samples=2000)
    assert stats.kstest(uniform, stats.uniform(2, 3).cdf).pvalue > 0.01
    logs = [math.log10(each) for each in values("a=tag(log,interval(1e-5,1e-1))", samples=2000)]
    assert stats.kstest(logs, stats.uniform(-5, 4).cdf).pvalue > 0.01
    for text in ("a=choice(1,2,3)", "a=int(interval(1,3))"):
        drawn = [float(run[2]) for run in runs(f"{text} b=interval(0,1)", samples=2000)]
        assert (
            stats.chisquare([drawn.count(each) for each in (1, 2, 3)], [2000 / 3] * 3).pvalue > 0.01
        )


def test_draws_are_seeded_crossed_with_the_grid_and_kept_when_there_are_more():
    text = "a=interval(0,1) seed=0,1"
    few = runs(text, samples=2)
    assert [run.split()[1] for run in few] == ["seed=0", "seed=1"] * 2
    assert few[0].split()[0] == few[1].split()[0] != few[2].split()[0]
    assert runs(text, samples=5)[:4] == few != runs(text, samples=2, seed=1)


def test_draws_never_repeat_and_end_with_the_space():
    text = "a=choice(1,2,3) b=int(interval(1,3))"
    every = runs(text, samples=50)
    assert sorted(every) == [f"a={a} b={b}" for a in (1, 2, 3) for b in (1, 2, 3)]
    assert runs(text, samples=8) == every[:8]
    assert sorted(values("a=tag(log,int(interval(1,300)))", samples=999)) == [*range(1, 301)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("range(1,4)", [1, 2, 3]),
        ("range(3,0,-1)", [1, 2, 3]),
        ("range(0,30,10)", [0, 10, 20]),
        ("range(0.1,0.5,step=0.1)", [0.1, 0.2, 0.3, 0.4]),
        ("range(7,8)", [7]),
    ],
)
def test_a_range_is_drawn_from_if_nothing_else_is(text, expected):
    assert sorted(values(f"a={text}", samples=99)) == expected
    assert len(runs(f"a={text} seed=range(2)", samples=1)) == 2
    assert len(runs(f"a={text} b=interval(0,1)", samples=1)) == len(expected)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a=range(1000) b=range(101)", {}, "more than 100,000 runs"),
        ("a=range(1000000000000)", {}, "more than 100,000 runs"),
        ("a=interval(0,1)", {"samples": 10**9}, "more than 100,000 runs"),
        ("a=interval(0,1)", {}, "hydra.sweeper.samples=20"),
        ("a=range(0,1000000,2)", {"samples": 3}, "For more, write interval"),
        ("a=1,2", {"samples": 3}, "something to draw"),
        ("a=tag(log,interval(0,1))", {"samples": 3}, "ends above 0"),
        ("a=1,2 b=1,2,3", {"zipped": [["a", "b"]]}, "a has 2, b has 3"),
        ("a=1,2", {"zipped": [["a", "z"]]}, "z is not among"),
    ],
)
def test_a_shape_that_cannot_be_is_refused(text, options, message):
    with pytest.raises(LaunchError, match=message):
        runs(text, **options)
