"""A run that a command or a search asks for, and what is written in its folder."""

import contextlib
import copy
import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from hucc_launch.common.files import atomic_file
from hucc_launch.common.interpolation import dotted, get_at, set_at
from hucc_launch.common.rules import Config, Rules
from hucc_launch.common.secrets import Secrets
from hucc_launch.common.settings import is_cost, is_under, key_of, plain
from hucc_launch.common.text import listed
from hucc_launch.folders.metrics import RESULT, last_row
from hucc_launch.folders.record import Followed, Objective, Proposal, Record, State
from hucc_launch.folders.run_folder import RunFolder
from hucc_launch.jobs.array import JobArray
from hucc_launch.jobs.config_files import Interpolations
from hucc_launch.jobs.scheduler import Request
from hucc_launch.jobs.status import RunStatus
from hucc_launch.jobs.sweep import Sweep
from hucc_launch.options import Options
from hucc_launch.planning.composer import RANDOM, SLURM, TIME, Composed


class Action(enum.StrEnum):
    """What a command does with a run."""

    NEW = "new"
    RESUME = "resume"
    CONTINUE = "continue"  # with a larger budget, after it was done
    EXTEND = "extend"  # it keeps its place in the queue, and gets a larger budget
    UPDATE = "update"  # it stays failed, and gets the command's settings for a retry
    TOO_LATE = "running on its old budget"
    REPLACED = "replaced by a fork"
    LEAVE = "leave"

    @property
    def gives_job(self) -> bool:
        return self in (Action.NEW, Action.RESUME, Action.CONTINUE)


@dataclass
class PlannedRun:
    id: str
    sweep: Sweep
    rules: Rules
    composed: Composed
    request: Request
    unused: list[str]  # keys that have no effect on it
    proposal: Proposal | None = None  # in a search
    existing: RunStatus | None = None
    action: Action = Action.NEW
    search_follows: Mapping[str, Followed] = field(default_factory=dict)  # see `Stages.matched`
    # These are set just before it is written.
    number: int = 0
    pruning: str | None = None
    siblings: list[str] = field(default_factory=list)
    prepare: Callable[[RunFolder, Proposal], None] | None = None  # fills a new run's folder

    def __post_init__(self) -> None:
        lines = self.composed.overrides
        self.overrides = [line for line in lines if not is_under(key_of(line), self.unused)]
        self.config = unresolved_at(self.composed, SLURM)
        self.budget = self.rules.budget(self.composed.config)

    @property
    def folder(self) -> RunFolder:
        return self.sweep.run(self.id)

    @property
    def options(self) -> Options:
        return self.request.options

    @property
    def label(self) -> str:
        """The action, or the run's state if it is left alone."""
        return self.existing.state if self.existing and self.action is Action.LEAVE else self.action

    @property
    def kept_array(self) -> JobArray | None:
        """The array of the live job with which it stays, if it has one."""
        status = self.existing
        return status.array if status and status.live and not self.action.gives_job else None

    @property
    def secrets(self) -> Secrets:
        """What its config read from the environment, with the values that it will have."""
        return self.composed.secrets.taken_from(self.config).labelled(self.sweep.key)

    @property
    def objective(self) -> Objective | None:
        """What the command ranks it by, or None if that is left to the app."""
        needs_one = self.proposal and not self.rules.declares_objective
        metric = self.options.metric or (RESULT if needs_one else None)
        if not metric:
            return None
        if self.options.maximize is not None:
            return Objective(metric, self.options.maximize)
        # A plain grid chooses nothing. Its report says so if it had to go by the metric's name.
        earlier = self.existing and self.existing.record.objective
        is_kept = earlier and earlier.metric == metric
        return earlier if earlier and is_kept else Objective(metric, not is_cost(metric))

    def write_scoring(self, record: Record) -> None:
        """Tells `record` how the run is compared with others."""
        record.seed_keys = list(self.rules.seed_keys)
        if objective := self.objective:
            is_new = objective != record.objective or record.direction_assumed
            record.direction_assumed = self.options.maximize is None and is_new
            record.objective, record.objective_given = objective, True
        elif self.options.maximize is not None and not self.rules.declares_objective:
            record.maximize = self.options.maximize

    def write(self, record: Record) -> None:
        """Writes its config, and describes it in `record`, which the caller must then write."""
        folder, secrets, is_new = self.folder, self.secrets, self.action is Action.NEW
        if is_new:
            record.number = self.number
            folder.path.mkdir(exist_ok=True)
            if self.prepare and self.proposal:
                self.prepare(folder, self.proposal)
        # A thousand fsyncs would take seconds, and a new run that a crash loses is made again.
        folder.write_config(self.config, not is_new, secrets)
        # An app with its own rules resolves its whole config at once.
        if type(self.rules) is Rules and (pickled := self.composed.interpolations.pickled()):
            with atomic_file(folder.interpolations, not is_new, private=bool(secrets)) as file:
                file.write(pickled)
        elif not is_new:
            folder.interpolations.unlink(missing_ok=True)
        has_trained = record.state is State.DONE or (record.attempts and last_row(folder.path))
        if has_trained and record.budget not in ({}, self.budget):
            record.earlier_budgets.append(record.budget)
        record.overrides, record.budget, record.unused = self.overrides, self.budget, self.unused
        record.hidden, record.ignored = secrets.shown(self.config), list(self.rules.ignored_keys)
        record.search, record.after = self.proposal or record.search, dict(self.composed.after)
        self.write_scoring(record)
        if self.action.gives_job:  # otherwise it keeps its code, which may not know a new template
            record.template = self.composed.template.name
            record.config_name = self.composed.template.config.hydra.job.config_name
            record.pruning, record.siblings = self.pruning, self.siblings


def unresolved_at(composed: Composed, *causes: str) -> Config:
    """Returns the config with the texts, not the values, of keys that have one of these causes."""
    if not (paths := composed.keys_with(*causes)):
        return composed.config
    config = copy.deepcopy(composed.config)
    for path in paths:
        with contextlib.suppress(KeyError, TypeError):  # the app's rules may have moved the key
            set_at(config, path, plain(composed.interpolations.texts[path][0]))
    return config


def keep_drawn_values(run: PlannedRun) -> None:
    """Gives a run that exists the times and random values that it got at first."""
    if not (paths := run.composed.keys_with(TIME, RANDOM) - run.composed.keys_with(SLURM)):
        return
    config, earlier = run.folder.config(), Interpolations.of(run.folder)
    own = run.composed.interpolations
    own.drawn |= earlier.drawn
    for path in paths:
        with contextlib.suppress(KeyError, TypeError):
            set_at(run.config, path, get_at(config, path))
            if path in earlier.texts:
                own.texts[path] = earlier.texts[path]


def config_notes(runs: list[PlannedRun]) -> list[str]:
    notes = []
    if random := sorted({dotted(path) for run in runs for path in run.composed.keys_with(RANDOM)}):
        notes.append(
            f"The value of {listed(random)} changes each time that it is resolved. It is drawn "
            "once for each run, and does not make a run new."
        )
    for why in dict.fromkeys(why for run in runs for why in run.composed.unresolved):
        notes.append(f"The task will fail if it reads this key before it can be resolved. {why}")
    return notes
