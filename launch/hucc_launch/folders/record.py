"""A run's record, which is its run.json, and the table of the ways in which its state changes."""

import enum
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

FORMAT = 1


class State(enum.StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    PREEMPTED = "preempted"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"
    PRUNED = "pruned"

    @property
    def is_final(self) -> bool:
        """Whether the run stays in this state until a user starts it again."""
        return self not in _UNFINISHED


class Event(enum.Enum):
    SUBMIT = "a user starts the run, or starts it again"
    START = "its process begins an attempt"
    FINISH = "the app returns"
    STOP = "it is interrupted, and can continue"
    RETRY = "it fails, and has a restart left"
    FAIL = "it fails, and has none"
    OTHER_TASK_FAILS = "another task of its job fails, perhaps after the first task has ended"
    PRUNE = "a search stops it"
    CANCEL = "a user stops it"


_UNFINISHED = {State.PENDING, State.RUNNING, State.PREEMPTED}
# For each event: the states in which it can happen, and the state that follows.
TRANSITIONS: Mapping[Event, tuple[set[State], State]] = {
    Event.SUBMIT: (set(State), State.PENDING),
    Event.START: (_UNFINISHED, State.RUNNING),  # a run that was killed still seems to be running
    Event.FINISH: ({State.RUNNING}, State.DONE),
    Event.STOP: (_UNFINISHED, State.PREEMPTED),
    Event.RETRY: (_UNFINISHED, State.PENDING),
    Event.FAIL: (_UNFINISHED, State.FAILED),
    Event.OTHER_TASK_FAILS: (set(State) - {State.CANCELLED}, State.FAILED),
    Event.PRUNE: (_UNFINISHED, State.PRUNED),
    Event.CANCEL: (_UNFINISHED | {State.FAILED}, State.CANCELLED),  # a stopped app may raise
}


class Cause(enum.StrEnum):
    """Whose fault a failure is."""

    CONFIG = "config"  # it raised, diverged, or needs more memory or time than it asked for
    CLUSTER = "cluster"  # a node was lost, a disk failed, or something killed it


_CLUSTER_ERRORS = re.compile(
    r"^(killed by SIGKILL|killed, |lost its node|its node|the job did not start|the job left no log"
    r"|the job's deadline|its job has ended|its workers ended|task \d+ ended with code -9)"
    r"|No space left on device|Disk quota exceeded|Input/output error|Stale file handle"
    r"|Read-only file system|Transport endpoint is not connected"
    # What CUDA says of a broken GPU or driver.
    r"|uncorrectable (ECC|NVLink) error|GPU is lost|fallen off the bus|CUDA unknown error"
    r"|devices?(\(s\))? (is/)?are busy or unavailable|system not yet initialized"
    r"|Driver/library version mismatch|unsupported display driver / cuda driver combination"
)


def cause_in(error: str) -> Cause:
    """Returns the cause of a failure of which only the message is known, as in an older record."""
    return Cause.CLUSTER if _CLUSTER_ERRORS.search(error) else Cause.CONFIG


class Restarts(NamedTuple):
    """How often a run is started again after a failure."""

    retries: int = 0
    kills: int = 0  # further restarts, after the cluster's failures only


class Objective(NamedTuple):
    metric: str
    maximize: bool = True


class Stage(enum.StrEnum):
    TRIAL = "trial"
    CONFIRMATION = "confirmation"  # a fresh seed of one of the best trials
    POPULATION = "population"


Lines = tuple[str, ...]  # overrides, such as ("lr=0.1", "+depth=3")


class Proposal(NamedTuple):
    """A run that a search asks for."""

    name: str  # the search's
    token: str  # of the command under which it was proposed
    stage: Stage
    trial: int  # or a member's place in its population
    config: Lines  # the overrides that differ between trials
    seeds: Lines  # the overrides that differ between a trial's runs
    # For a fork: its parent's id, the rung at which it was chosen, and their last shared step.
    parent: str | None = None
    rung: int = 0
    step: float = 0

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Proposal":
        read = cls(**fields)
        config, seeds = tuple(read.config), tuple(read.seeds)
        return read._replace(stage=Stage(read.stage), config=config, seeds=seeds)

    @property
    def lineage(self) -> list[Any] | None:
        """What tells a member of a population from another run with the same config."""
        if self.stage is not Stage.POPULATION:
            return None
        return [self.name, self.trial, self.parent, self.rung]


class Followed(TypedDict):
    """A run of an earlier sweep, which must be done before this one starts."""

    path: str
    relative: str  # to this run's sweep
    budget: dict[str, Any]  # as it was when this run first started
    where: dict[str, Any]  # the settings by which the command has chosen it
    is_named: bool  # whether the command has named this very run, and not its sweep


@dataclass
class Record:
    """What run.json holds. docs/formats.md describes each field. Only `apply` sets the state."""

    state: State = State.PENDING
    error: str | None = None
    cause: Cause | None = None
    attempts: int = 0
    seconds: float = 0
    peak_memory_mb: int = 0

    # Which experiment it is.
    overrides: list[str] = field(default_factory=list)
    budget: dict[str, Any] = field(default_factory=dict)
    code: dict[str, Any] = field(default_factory=dict)
    objective: Objective | None = None
    hidden: dict[str, Any] | None = None  # None if its config.yaml may show secrets
    unused: list[str] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    steps_are_updates: bool = False
    resumed_from: list[str] = field(default_factory=list)
    earlier_budgets: list[dict[str, Any]] = field(default_factory=list)
    after: dict[str, Followed] = field(default_factory=dict)  # by the key that names the sweep

    # Its place in a sweep.
    job: str | None = None  # its ticket
    node: str | None = None  # on which it last started
    number: int = 0
    template: str | None = None
    config_name: str | None = None
    ignored: list[str] = field(default_factory=list)
    seed_keys: list[str] = field(default_factory=list)
    objective_given: bool = False
    maximize: bool | None = None  # the direction of a command that named no metric
    direction_assumed: bool = False  # from the name of the objective's metric
    search: Proposal | None = None
    pruning: str | None = None
    siblings: list[str] = field(default_factory=list)

    # Its restarts since it was last submitted.
    retries: int = 0
    kills: int = 0
    losses: int = 0
    timeouts: int = 0
    stalls: int = 0
    progress: dict[str, Any] | None = None
    timed_out_from: list[int] | None = None
    yielded: bool = False

    unreadable: bool = False  # it stands in for a run.json that cannot be read
    unknown: dict[str, Any] = field(default_factory=dict)  # a later release's keys, which are kept

    def apply(self, event: Event, error: str | None = None, cause: Cause | None = None) -> None:
        allowed, following = TRANSITIONS[event]
        if self.state not in allowed:
            raise RuntimeError(
                f"A run is {self.state}, and that state does not allow {event.name}."
            )
        self.state, self.error, self.cause = following, error, cause
        if event is Event.SUBMIT:
            self.retries = self.kills = self.timeouts = self.stalls = 0
            self.timed_out_from = None
        elif event is Event.START:
            self.attempts += 1
            self.progress, self.yielded = None, False

    def fail(self, error: str, cause: Cause, restarts: Restarts) -> None:
        """Records a failure. A run with a restart left is never `failed`, since that is final."""
        event = Event.RETRY
        if cause is Cause.CLUSTER and self.kills < restarts.kills:
            self.kills += 1
        elif self.retries < restarts.retries:
            self.retries += 1
        else:
            event = Event.FAIL
        self.apply(event, error, cause)

    @property
    def is_huccs(self) -> bool:
        """Whether hucc has trained it, and not another app."""
        return "hucc" in self.code

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Record":
        known = dict(fields)
        unknown = {key: known.pop(key) for key in fields.keys() - _DEFAULTS.keys()}
        record = cls(**known, unknown=unknown)
        record.state = State(record.state)
        record.objective = Objective(**fields["objective"]) if record.objective else None
        record.search = Proposal.from_json(fields["search"]) if record.search else None
        record.cause = Cause(record.cause or cause_in(record.error)) if record.error else None
        return record

    def to_json(self) -> dict[str, Any]:
        fields = {"format": FORMAT} | self.unknown
        for key, default in _DEFAULTS.items():
            value = getattr(self, key)
            if value != default or key in _REQUIRED or (self.job and key in _REQUIRED_IN_A_SWEEP):
                fields[key] = value._asdict() if isinstance(value, Objective | Proposal) else value
        return fields


_DEFAULTS = {k: v for k, v in vars(Record()).items() if k not in ("unreadable", "unknown")}
# The keys that format 1 always has. The others are left out while they have their defaults.
_REQUIRED = {"state", "error", "attempts", "overrides", "budget", "code"}
_REQUIRED_IN_A_SWEEP = {"number", "retries", "timeouts"}


def step_name(records: Iterable[Record]) -> str:
    """Returns what the steps of these runs are."""
    kinds = {each.steps_are_updates for each in records}
    if True not in kinds:
        return "step"
    return "step or update" if False in kinds else "update"
