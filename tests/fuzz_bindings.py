"""Calls every function of the compiled module with arguments that are nearly right.

Each scenario is a right use of it. A trial runs one in a process of its own, with one or two of its
arguments spoilt, and may raise but must not crash. `make fuzz` runs it under the sanitizers.
Usage: fuzz_bindings.py TRIALS [FIRST]
"""

import contextlib
import enum
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

try:
    import _native as core  # the sanitized build
except ImportError:
    from hucc import _native as core

ROOT = Path(__file__).parents[1]
NUMBERS = [0, 1, 2, 3, 65, -1, 2**31 - 1, -(2**31), 2**32, 2**62, 2**63 - 1, -(2**63), 2**64 - 1]
REALS = [0.0, -1.0, 1e-45, 1e38, 1e300, np.inf, -np.inf, np.nan]
F32, I64 = "float32", "int64"
SCENARIOS = []


def spoil(value, rng, others):
    if rng.random() < 0.05 or value is None:
        return rng.choice([None, "", 1, [], {}, np.zeros(2), *others[-3:]])
    if isinstance(value, bool):
        return not value
    if isinstance(value, enum.Enum):
        return rng.choice(list(type(value)))
    if isinstance(value, int):
        return rng.choice([*NUMBERS, value - 1, value + 1])
    if isinstance(value, float):
        return rng.choice(REALS)
    if isinstance(value, str):
        return rng.choice(["", "\0", "obs", "output", "bool", "float64", "uint8", I64, F32])
    if isinstance(value, np.ndarray):
        extremes = REALS if value.dtype.kind == "f" else NUMBERS[:-1]
        filled = np.full(value.shape, rng.choice(extremes)).astype(value.dtype)
        rows = np.atleast_1d(value)
        shapes = [rows[:0], rows[1:], rows[..., :0], rows[..., 1:].copy(), rows[None], rows[::-1]]
        return rng.choice([filled, filled, filled, value.astype(np.int8), *shapes])
    if isinstance(value, dict):
        key = rng.choice([*value] or ["obs"])
        fewer = {name: each for name, each in value.items() if name != key}
        changed = value | {key: spoil(value.get(key), rng, others)}
        return rng.choice([fewer, value | {"more": value.get(key)}, changed, changed, changed])
    if isinstance(value, list | tuple):
        items = list(value)
        if not items or rng.random() < 0.3:
            return rng.choice([[], items[1:], items * 2 or [2]])
        place = rng.randrange(len(items))
        items[place] = spoil(items[place], rng, others)
        return items
    return rng.choice(others or [None])


class Caller:
    """Makes the calls, and spoils the arguments with these numbers."""

    def __init__(self, spoilt=(), rng=None):
        self.spoilt, self.rng, self.count, self.called, self.made = spoilt, rng, 0, set(), []

    def __call__(self, function, *arguments):
        given = []
        for argument in arguments:
            is_chosen = self.count in self.spoilt
            given.append(spoil(argument, self.rng, self.made) if is_chosen else argument)
            self.count += 1
        self.called.add(getattr(function, "__qualname__", "Function.__call__"))
        result = function(*given)
        if type(result).__module__ == core.__name__:
            self.made.append(result)
        return result


def scenario(function):
    SCENARIOS.append(function)
    return function


def ones(*shape, dtype=F32):
    return np.ones(shape, dtype)


def locker(call, shapes):
    made = call(core.ModelLocker, {name: (shape, F32) for name, shape in shapes.items()})
    call(made.publish, {name: ones(*shape) / 50 for name, shape in shapes.items()})
    call(made.latest)
    return made


def mlp(call, inputs, outputs, state=None):
    """Returns a recorded function of two rows at a time, whose outputs are noise."""
    state, program = state or {}, core.Program([], "portable", core.ThreadPool(1))
    given = {"obs": ((inputs,), F32)} | state
    results = {"output": ((outputs,), F32)} | {f"next.{k}": each for k, each in state.items()}
    columns = [[raw(8 * int(np.prod(s))) for s, _ in each.values()] for each in (given, results)]
    noise = [("uniform_", F32, columns[1][0], 0.0, 1.0), ("random_", I64, raw(16), 0.0, 3.0)]
    weights = call(core.SharedWeights, locker(call, {"w": (2,)}), [("w", raw(8))], [program])
    return call(core.RecordedFunction, given, results, [(2, program, *columns, noise)], weights)


def replay(call, items, steps, window, stacks=()):
    return call(core.Replay, items, 50, 0.6, 0.4, 1, steps, 400, window, 1, 0.0, 0.0, list(stacks))


def work(call, worker, rounds):
    context = call(core.Context, 5.0)
    call(context.start, "worker", worker)
    for _ in range(rounds):
        context.advance(1.0)
    call(context.advance, 1.0)
    call(context.resume)
    call(context.pause, 1.0)
    assert call(context.check) is None
    call(context.terminate, 1.0)


def act(call, envs, policy, state, writer, rounds=12):
    actor = call(core.EnvActor, envs, policy, state, writer, call(core.Progress), True)
    call(actor.restart, 3)
    work(call, actor, rounds)
    call(actor.state)
    call(actor.restart, 4)


def act_greedily(call, writer, rounds=12):
    policy = call(core.EpsilonGreedy, mlp(call, 4, 3), True, 0, None, [0.5, 0.1])
    act(call, call(core.CartPole, 3, 7), policy, {"epsilon": -ones(3)}, writer, rounds)


def play(call, envs, action=0):
    call(envs.step)  # before any reset
    call(envs.reset, 1)
    for _ in range(4):
        for column in call(envs.action).values():
            column[...] = call(np.array, np.full(column.shape, action, column.dtype))
        call(envs.step)
    for view in (envs.observation, envs.final_observation, envs.outcome, envs.state):
        call(view)


@scenario
def storing(call):
    first, second = (replay(call, {"x": ((2,), F32)}, {}, 0) for _ in range(2))
    call(first.add, {"x": ones(70, 2)}, ones(70))
    call(first.set_beta, 0.5)
    call(first.update_priorities, call(first.sample, 5)[1]["ids"], ones(5))
    start, rows = call(first.items.copy, *call(first.items.bounds))
    call(second.items.restart_at, start)
    call(second.items.append, rows)
    index = call(first.save_index)
    call(second.restore_index, start, index["masses"], 1.0, index["rng"])
    call(second.count, 70, 5)
    call(second.count, 1, 1)
    call(call(core.Sampler, second, 4, 0).next, 0.0)
    work(call, call(core.Sampler, second, 4, 2), 0)


@scenario
def n_steps(call):
    items = {"action": ((), I64), "reward": ((), F32), "discount": ((), F32)}
    stored = replay(call, items, {"obs": ((4,), F32)}, 2, ["obs"])
    act_greedily(call, call(core.NStepWriter, stored, 3, 0.9))
    call(stored.sample, 4)


@scenario
def relabelling(call):
    def record(decisions):
        own = {"relabelled": np.array([True, False, True]), "relabelled.obs": ones(3, 4)}
        stored.items.append(decisions | own | {"_mass": ones(3)})
        stored.count(3, 0)

    items = {"action": ((), I64), "relabelled": ((), "bool"), "relabelled.obs": ((4,), F32)}
    stored = replay(call, items, {"obs": ((4,), F32)}, 2)
    act_greedily(call, call(core.PythonWriter, stored, record, lambda: None, ones(2, dtype=I64)))
    call(stored.sample, 4)


@scenario
def sequences(call):
    items = {"burns_in": ((), "bool"), "steps": ((), I64), "terminated": ((), "bool")}
    items |= {"reward": ((6,), F32), "action": ((6,), I64)}
    stored = replay(call, items, {"obs": ((4,), F32)}, 6)
    act_greedily(call, call(core.SequenceWriter, stored, 1, 3, 2, 0.9, 0.9, True, 0))
    call(stored.sample, 4)


@scenario
def blocks(call):
    items = {"steps": ((), I64), "terminated": ((), "bool")}
    items |= {"reward": ((3,), F32), "action": ((3,), I64)}
    stored = replay(call, items, {"obs": ((4,), F32)}, 4)
    act_greedily(call, call(core.BlockWriter, stored, 4, 3, 2))
    call(stored.sample, 4)


@scenario
def episodes(call):
    writer = call(core.EpisodeWriter, [1, 0, 1], 5)
    act_greedily(call, writer)
    call(writer.unstall)
    call(writer.take)


@scenario
def rollouts(call):
    action = {"action": ((), I64)}
    writer = call(core.RolloutWriter, 1000, {"obs": ((4,), F32)}, action)
    policy = call(core.Categorical, mlp(call, 4, 3), action, [2], [0], None)
    act(call, call(core.CartPole, 3, 7), policy, {"carried": ones(3)}, writer)
    call(writer.await_full, 0.0)
    call(writer.close, 2)
    for method in (writer.start, writer.windows, writer.items):
        call(method)


@scenario
def sampling_policies(call):
    inputs, action = {"obs": ones(5, 3), "mask": ones(5, 5, dtype=bool)}, {"action": ((2,), F32)}
    parts = {"action": ((2,), "int8")}, [2, 3], [0, -1], {"mask": ((5,), "bool")}
    call(call(core.Categorical, mlp(call, 3, 5), *parts), inputs, 1)
    bounds, weights = ([-1.0, -2.0], [1.0, 2.0]), locker(call, {"std": (2,)})
    call(call(core.Gaussian, mlp(call, 3, 3), weights, action, *bounds, *bounds, "std"), inputs, 1)
    noisy = call(core.SquashedGaussian, mlp(call, 3, 2), core.Progress(), action, *bounds, None, 0)
    schedule = "cosine", [0.0, 9.0], [1.0, 0.1]
    call(call(core.ScheduledInput, noisy, "noise", *schedule, core.Progress()), inputs, 1)


@scenario
def continuous_actions(call):
    progress, action = call(core.Progress), {"action": ((1,), F32)}
    for _ in range(2):
        call(progress.add_steps, 1)
        call(progress.add_seconds, 0.1, 0.1, 0.1)
        call(progress.add_episodes, 1, 1.0, 1)
    call(progress.set_limit, 9)
    for method in (progress.take_seconds, progress.take_episodes, progress.cancel):
        call(method)
    call(progress.cancelled)
    network = mlp(call, 3, 2)
    policy = call(core.SquashedGaussian, network, progress, action, [-2.0], [2.0], [-5.0, 2.0], 1)
    act(call, call(core.Pendulum, 2, 4), policy, {}, call(core.EpisodeWriter, [1, 1], 9), 3)


@scenario
def functions(call):
    call(core.instruction_sets), call(core.bfloat16_instruction_set)
    network = mlp(call, 2, 3, {"hidden": ((1, 2, 32), F32)})
    policy = call(core.EpsilonGreedy, network, False, 1, {"mask": ((3,), "bool")}, None)
    inputs = {"obs": ones(5, 2, 2), "hidden": ones(5, 2, 1, 2, 32)}
    inputs |= {"epsilon": ones(5, 2), "mask": ones(5, 2, 3, dtype=bool)}
    call(call(core.PerPlayer, policy, 2), inputs, 1)


@scenario
def callbacks(call):
    seen, action = {"obs": ((4,), F32)}, {"action": ((), I64)}
    envs = call(core.PythonEnv, seen, action, 3, lambda seed: None, lambda: None)
    counts = call(core.StateCounts)
    counted = call(core.CountedEnv, envs, mlp(call, 4, counts.BITS), counts, 0.1)
    runner = call(core.BatchRunner, seen, action, 2, lambda inputs, outputs: None)
    act(call, counted, runner, {}, call(core.EpisodeWriter, [1, 1, 1], 2), 2)
    call(counts.distinct)
    call(counts.state)
    stored = replay(call, seen, {}, 0)
    work(call, call(core.PythonActor, lambda: None, stored, call(core.Progress)), 1)
    call(core.keep_freed_memory)
    call(core.crc32c, b"123456789")


def raw(count):
    return np.zeros(count, np.uint8)


@scenario
def programs(call):
    def at(start, *shape, dtype=F32):
        return 0, dtype, start, shape, [int(np.prod(shape[i + 1 :])) for i in range(len(shape))]

    thread_pool, function = call(core.ThreadPool, 2), core.Elementwise
    program = call(core.Program, [raw(4096)], "portable", thread_pool)
    call(program.call, lambda: None, at(0, dtype="bool"))
    call(program.argsort, at(100, 3, 5, dtype=I64), at(0, 3, 5), True)
    call(program.copy, at(0, 3, 5), at(900, 3, 5, dtype="uint8"))
    call(program.map, function.add_product, [at(20 * i, 3, 5) for i in range(4)])
    call(program.map, function.maximum, [at(100 + i, 1, dtype=I64) for i in range(3)])
    call(program.accumulate, function.add, (0, F32, 90, (3, 5), (1, 0)), at(0, 3, 5))
    call(program.index, core.Indexing.gather, at(0, 3), at(20, 3, 5), at(200, 3, dtype=I64), "here")
    c, a, b = at(0, 2, 3, 5), at(40, 2, 3, 4), at(80, 2, 4, 5)
    call(program.matrix_product, c, a, b, c, core.Epilogue.relu_backward, at(120, 2, 3, 5))
    patches = 0, F32, 40, (1, 2, 3, 2, 2), (0, 8, 1, 8, 1)
    images, filters = at(0, 1, 2, 3, 5), at(80, 1, 2, 2, 5)
    call(program.matrix_product, images, patches, filters, None, core.Epilogue.tanh, None)
    x, y, vector, pairs = at(0, 2, 3, 4), at(40, 2, 3, 4), at(80, 4), at(90, 2, 2)
    call(program.normalize, [y, pairs, pairs, pairs, x, vector, vector], 1e-5)
    call(program.normalize_backward, [y, vector, vector, y, x, pairs, pairs, vector])
    windows, kind = [(0, 2, 1, 0.5)], core.PoolingPass.maximum_gradient
    call(
        program.pool,
        kind,
        at(0, 2, 3, 2, 4),
        at(50, 2, 1, 1, 4),
        at(60, 2, 3, 2, 4),
        windows,
        windows,
    )
    call(program.copy, at(0, 6, 7), (0, F32, 50, (6, 7), (1, 6)))
    call(program.pair, at(160, 2, 3, 4, dtype="int32"), a, at(80, 2, 3, 4))
    code = [(function.multiply, 3, 1, 2, 1), (function.add, 0, 0, 3, 0)]
    sums, pixels = (0, F32, 90, (3, 5), (0, 1)), at(900, 3, 5, dtype="uint8")
    call(program.fused, code, [sums, at(0, 3, 5), pixels])
    call(program.map, function.equal, [at(0, 1), at(500, 1), at(501, 1)])
    call(program.copy, at(99, 1, dtype="bool"), at(0, 1))
    call(program.check, at(99, 1, dtype="bool"), "message")
    call(program.run)


@scenario
def bursts(call):
    stored = replay(call, {"x": ((3,), F32)}, {}, 0)
    stored.add({"x": ones(9, 3)}, None)
    program = core.Program([], "portable", core.ThreadPool(1))
    publisher = call(core.Publisher, locker(call, {"w": (2,)}), [raw(8)])
    memory = [raw(24)], raw(8), raw(8), raw(20)
    parts = core.Sampler(stored, 2, 0), core.Progress()
    call(core.ReplayFeeder, publisher, *memory, *parts, 2)
    parts = core.Sampler(stored, 1, 0), core.Progress()
    feeder = call(core.ReplayFeeder, publisher, *memory, *parts, 2, stored, 1)
    burst = call(core.Burst, program, [(raw(4), raw(20))], raw(12), 2, 5)
    call(burst.run, feeder, None, 0, 2, 100, 0.01, False)
    call(burst.log)
    call(program.time, 2)


@scenario
def rollout_bursts(call):
    writers = [core.RolloutWriter(2, {"obs": ((4,), F32)}, {"action": ((), I64)}) for _ in "ab"]
    for writer in writers:
        act_greedily(call, writer, rounds=0)
        call(writer.close, 2)
    rollout = call(core.Rollout, writers, 6, 2, False, True, 7, 0, 0, 1)
    publisher = core.Publisher(core.ModelLocker({"w": ((2,), F32)}), [raw(8)])
    fields = [(raw(2), raw(12), 1), (raw(8), raw(48), 2)]
    feeder = call(core.RolloutFeeder, publisher, fields, 0, raw(8), rollout)
    program = core.Program([], "portable", core.ThreadPool(1))
    call(core.Burst(program, [], raw(4), 2, 5).run, feeder, program, 0, 5, 100, 0.01, False)
    call(rollout.await_full, 0.0)
    for method in (rollout.advance, rollout.start, rollout.order, rollout.windows, rollout.items):
        call(method)


@scenario
def small_envs(call):
    walls = [[0.0, 0.0, 1.0, 1.0]]
    play(call, call(core.PointMass, 2, 3, walls, walls[0]))
    play(call, call(core.Recall, 2, 3, 2))
    play(call, call(core.Catch, 2, 3, 3))
    play(call, call(core.Pendulum, 2, 3))
    play(call, call(core.CartPole, 2, 3))


@scenario
def games_as_envs(call):
    play(call, call(core.TinyHanabi, 2, True))
    play(call, call(core.GameEnv, 2, call(core.KuhnPoker), "card"))


@scenario
def hanabi(call):
    envs = call(core.Hanabi, 2, 2, 2, 5, 2, 3, 1, 0, 9, True, True, True)
    with contextlib.suppress(ValueError):
        call(envs.step)
    call(envs.reset, 1)
    for _ in range(6):
        legal = envs.observation()["obs.action_mask"].argmax(2)
        for column in envs.action().values():
            column[...] = call(np.array, legal)
        call(envs.step)


@scenario
def library(call):
    rules = call(core.EnvLibrary, os.environ["CAR"])
    for method in (rules.action, rules.observations, rules.settings):
        call(method)
    envs = call(core.LibraryEnv, 2, rules, [0.001, 0.5], 3)
    play(call, envs)
    call(envs.find_overrun, 5)


@scenario
def drawing(call):
    call(core.LibraryEnv(1, core.EnvLibrary(os.environ["CAR"]), [0.001, 0.5], 3).draw)


@scenario
def solving(call):
    game = call(core.LiarsDice, 1, 2)
    call(game.count_nodes, 2)
    call(game.pieces)
    call(game.information_states, [0, 1])
    call(call(core.KuhnPoker).information_states, [0, 1])
    table = call(core.GameTable, game)
    solver, profile = call(core.Solver, table, core.Method.cfr), call(core.Profile, table)
    call(solver.iterate, 3)
    call(profile.adopt, call(solver.sums))
    call(profile.node, 1)
    call(profile.strategy)
    call(profile.score)
    call(profile.imitate, mlp(call, table.query_width, game.hands * game.actions))


@scenario
def self_play(call):
    game = call(core.LiarsDice, 1, 2)
    table = call(core.GameTable, game)
    network, query = mlp(call, table.query_width, 2), {"obs": ((table.query_width,), F32)}
    subgames = call(core.Subgames, table, core.Method.fp, 2, 4, network, 2)
    call(subgames.chances, [call(core.Turn, [0, 1, 2], 1, 7), call(core.Turn, [], 0, 7)])
    total = call(core.PolicySum, subgames, 1, 0, 2, 2)
    while call(total.advance):
        pass
    call(total.sums)
    values = replay(call, query | {"target": ((2,), F32)}, {}, 0)
    strategy = {"legal": ((game.actions,), "bool"), "target": ((2, game.actions), "uint8")}
    policies = replay(call, query | strategy, {}, 0)
    work(call, call(core.SelfPlay, subgames, 0.25, values, policies, call(core.Progress)), 6)


@scenario
def searching(call):
    for candidates in (0, 2):
        settings = 1, 4, 0.9, 2, True, 0.25, 0.3, candidates, 0.1
        forest = call(core.Forest, ones(2, 5), ones(2, 3, dtype=bool), *settings)
        for _ in range(4):
            call(forest.request)
            call(forest.simulate, ones(2, 5))
        call(forest.result)


def everything():
    """The names of all that can be called."""
    for name, value in vars(core).items():
        if type(value).__name__ == "nb_func":
            yield name
        for member, method in vars(value).items() if isinstance(value, type) else ():
            if type(method).__name__ == "nb_method" and member != "__len__":
                yield name if member == "__init__" else f"{name}.{member}"


def crashes(function, spoilt, rng):
    """What it printed, if so. Asking for too much memory or time is no crash."""
    with tempfile.TemporaryFile() as output:
        if (child := os.fork()) == 0:
            os.dup2(output.fileno(), 2)
            if "asan" not in os.environ.get("LD_PRELOAD", ""):
                resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
            signal.setitimer(signal.ITIMER_REAL, 0.5)
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                function(Caller(spoilt, rng))
            os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0)
        text = output.read().decode(errors="replace")
    # The sanitizer ends a process in which `new` would have thrown.
    is_too_much = "allocation-size-too-big" in text or "out-of-memory" in text
    return code not in (0, -signal.SIGALRM) and not is_too_much and f"code {code}: {text[:1200]}"


def main(trials, first=0):
    callers = {function: Caller() for function in SCENARIOS}
    for function, caller in callers.items():
        function(caller)
        caller.made.clear()  # with their threads, which a fork would not have
    if missed := set(everything()).difference(*(each.called for each in callers.values())):
        sys.exit(f"No scenario calls {', '.join(sorted(missed))}.")
    places = [(function, i) for function, caller in callers.items() for i in range(caller.count)]
    found = 0
    for trial in range(first, first + trials):
        rng = random.Random(trial)
        function, place = places[trial % len(places)]
        spoilt = {place, rng.choice([place, rng.randrange(callers[function].count)])}
        if report := crashes(function, spoilt, rng):
            found += 1
            print(f"trial {trial}, {function.__name__}, arguments {spoilt}, {report}", flush=True)
    print(f"{trials:,} trials over {len(places)} arguments, and {found} crashed.")
    sys.exit(found > 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CAR"] = f"{folder}/car.so"
        source = ROOT / "examples/mountain_car/mountain_car.c"
        command = ["cc", "-shared", "-fPIC", f"-I{ROOT}/hucc/include", source, "-lm"]
        subprocess.run([*command, "-o", os.environ["CAR"]], check=True)
        main(*map(int, sys.argv[1:]))
