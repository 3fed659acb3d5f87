import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import fill, run, tiny
from scipy import stats

import hucc

TAG = {"tag": ((), "int64")}


def tagged(priorities, capacity=None, **options):
    replay = hucc.PrioritizedReplay(TAG, capacity or len(priorities), **options)
    replay.add({"tag": np.arange(len(priorities))}, priorities)
    return replay


def counts(replay, size, draws=200_000, batch=100):
    tags = [replay.sample(batch).data["tag"] for _ in range(draws // batch)]
    return np.bincount(np.concatenate(tags), minlength=size)


@pytest.mark.parametrize("alpha", [0, 0.6, 1, 2])
@pytest.mark.parametrize("size", [3, 17, 300])
def test_frequencies_follow_priority_to_the_alpha(alpha, size):
    priorities = np.random.default_rng(size).uniform(0.5, 4, size)
    expected = priorities**alpha / (priorities**alpha).sum()
    seen = counts(tagged(priorities, alpha=alpha), size, draws=40_000, batch=4)
    assert stats.chisquare(seen, expected * seen.sum()).pvalue > 1e-3


def test_weights_by_hand():
    # P = 1/6, 2/6, 3/6, so (3P)^-1 = 2, 1, 2/3.
    batch = tagged([1, 4, 9], alpha=0.5, beta=1).sample(6)
    assert batch.data["tag"].tolist() == [0, 1, 1, 2, 2, 2]  # one from each stratum
    assert batch.weights == pytest.approx([1, 1 / 2, 1 / 2, 1 / 3, 1 / 3, 1 / 3], rel=1e-5)


def test_follows_a_plain_model_through_adds_updates_and_evictions():
    rng, capacity, alpha, beta = np.random.default_rng(0), 50, 0.7, 0.5
    replay = hucc.PrioritizedReplay(TAG, capacity, alpha, beta)
    priorities = []
    for _ in range(500):
        new = rng.uniform(0.1, 5, rng.integers(1, 70 if rng.random() < 0.1 else 9))
        replay.add({"tag": len(priorities) + np.arange(len(new))}, new)
        priorities += new.tolist()
        oldest = max(0, len(priorities) - capacity)
        ids, changed = rng.integers(oldest - 20, len(priorities), 10), rng.uniform(0.1, 5, 10)
        replay.update_priorities(ids, changed)
        for index, priority in zip(ids, changed, strict=True):
            if index >= oldest:
                priorities[index] = priority

        batch = replay.sample(16)
        assert len(replay) == len(priorities) - oldest
        assert batch.ids.tolist() == batch.data["tag"].tolist()
        assert batch.ids.min() >= oldest
        masses = np.array(priorities[oldest:]) ** alpha
        weights = (len(masses) * masses[batch.ids - oldest] / masses.sum()) ** -beta
        np.testing.assert_allclose(batch.weights, weights / weights.max(), rtol=1e-4)


def test_an_update_to_an_overwritten_item_is_ignored():
    replay = tagged([1.0] * 4)
    stale = replay.sample(4).ids
    for _ in range(4):  # round the storage, spare slots included
        replay.add({"tag": np.arange(4)}, [1.0] * 4)
        replay.update_priorities(stale, [1e9] * 4)
        assert replay.sample(4).data["tag"].tolist() in ([0, 1, 2, 3], [2, 3, 0, 1])


def test_zero_priority_is_never_drawn_and_none_means_the_largest():
    replay = tagged([0, 3, 1], capacity=4, alpha=1)
    replay.add({"tag": [3]})
    assert counts(replay, 4, draws=7, batch=7).tolist() == [0, 3, 1, 3]


def test_keeps_every_dtype_and_shape_and_a_batch_outlives_the_next():
    fields = {
        "frame": ((3, 5), "uint8"),
        "done": ((), bool),
        "half": ((7,), np.float16),
        "none": ((0,), "float32"),
    }
    rng = np.random.default_rng(0)
    data = {k: rng.integers(0, 2, (40, *shape)).astype(t)[::2] for k, (shape, t) in fields.items()}
    replay = hucc.PrioritizedReplay(fields, capacity=1e2)
    replay.add(data, np.ones(20))
    batch = replay.sample(9)
    replay.sample(9)
    del replay
    for name, rows in data.items():
        np.testing.assert_array_equal(batch.data[name], rows[batch.ids], strict=True)


def test_a_seed_fixes_the_draws():
    first, again, other = (tagged(np.ones(999), seed=s).sample(8).ids.tolist() for s in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda r: r.add({"tag": [1]}, [np.nan]), "NaN"),
        (lambda r: r.add({"tag": [1]}, [-1]), "negative"),
        (lambda r: r.add({"tag": [1, 2]}, [1]), "one priority for each item"),
        (lambda r: r.add({"tag": [[1, 2]]}, [1]), r"'tag' \(int64 \[1\]\), found .* \[1, 2\]"),
        (lambda r: r.add({"tags": [1]}, [1]), "Did you mean tag"),
        (lambda r: r.add({}, []), "'tag' .* is missing"),
        (lambda r: r.update_priorities([0], [np.inf]), "infinite"),
        (lambda r: r.update_priorities([0, 1], [1]), "one priority for each id"),
        (lambda r: r.sample(0), "batch_size"),
        (lambda r: hucc.PrioritizedReplay(TAG, 0), "capacity"),
        (lambda r: hucc.PrioritizedReplay(TAG, 2**60), "64 TiB"),
        (lambda r: hucc.PrioritizedReplay(TAG, 5, alpha=-1), "alpha"),
        (lambda r: hucc.PrioritizedReplay({"x": "float32"}, 5), "pair"),
        (lambda r: hucc.PrioritizedReplay({"x": ((), "complex64")}, 5), "complex64"),
    ],
)
def test_misuse_is_refused_and_changes_nothing(misuse, message):
    replay = tagged([1.0, 1.0])
    with pytest.raises(ValueError, match=message):
        misuse(replay)
    assert replay.sample(2).data["tag"].tolist() == [0, 1]


def test_nothing_to_draw_is_an_error_and_not_a_wait():
    with pytest.raises(RuntimeError, match="empty"):
        hucc.PrioritizedReplay(TAG, 5).sample(1)
    with pytest.raises(RuntimeError, match="every priority is zero"):
        tagged([0.0]).sample(1)


def test_python_threads_may_add_and_sample_at_once():
    replay = hucc.PrioritizedReplay({"row": ((64,), "int64")}, 100)

    def add(first):
        for tag in range(first, first + 2000):
            replay.add({"row": np.full((7, 64), tag)}, np.ones(7))

    add(0)
    writers = [threading.Thread(target=add, args=(first,)) for first in (10_000, 20_000)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        rows = replay.sample(32).data["row"]
        assert (rows == rows[:, :1]).all()


def test_resident_memory_is_flat_after_twenty_times_the_capacity():
    """In a new process, because what earlier tests have left in this one may grow or be freed."""
    code = "import test_replay; test_replay.fill_twenty_times()"
    run(sys.executable, "-c", code, cwd=Path(__file__).parent)


def fill_twenty_times():
    def resident_mb():
        return (
            int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
        )

    capacity = 2**19
    config = tiny(
        max_steps=1e12,
        actors={"threads": 2, "envs_per_thread": 256},
        replay={"capacity": capacity, "samples_per_insert": None, "batch_size": 512},
    )
    with hucc.setup_training(config) as setup:
        fill(setup, 2 * capacity)
        full = resident_mb()
        fill(setup, 22 * capacity)
        assert resident_mb() - full < 4  # a byte leaked for each item would be 10 MB
        assert len(setup.source.replay) > 0.99 * capacity
