"""Plans a search's next runs. The command does that to fill its slots, and a worker to go on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hucc_launch.common.errors import LaunchError
from hucc_launch.common.settings import digest
from hucc_launch.folders.record import Cause, Proposal, Stage, State
from hucc_launch.jobs.scheduler import Request
from hucc_launch.planning.planned_run import PlannedRun
from hucc_launch.planning.planner import Planner
from hucc_launch.search.definition import Search, SearchEnding
from hucc_launch.search.history import History, Outcome, outcome_of
from hucc_launch.search.methods import next_proposals
from hucc_launch.search.strategy import Method


@dataclass
class Additions:
    runs: list[PlannedRun] = field(default_factory=list)
    invalid: list[Outcome] = field(default_factory=list)  # failed trials, which a sampler avoids
    ending: SearchEnding | None = None  # set if nothing more is due until further runs have ended


def top_up(
    method: Method, history: History, planner: Planner, request: Request, room: int
) -> Additions:
    """Plans trials until `room` more runs are unfinished, and adds them to the history.

    Confirmations, members and a race's group are planned at once: none learns from another.
    """
    added, search, stage = Additions(), method.search, Stage.TRIAL
    while room > 0 or method.takes_turns or not search.space or stage is not Stage.TRIAL:
        if not (proposals := next_proposals(method, history)):
            added.ending = method.ending(history)
            break
        first, stage = proposals[0], proposals[0].stage
        try:
            runs = planner.proposed(search, proposals, request)
        except LaunchError as error:
            text = f"its config is invalid: {' '.join(str(error.__cause__ or error).split())}"
            invalid = Outcome(invalid_run_id(search, first), first, State.FAILED, text)
            added.invalid.append(invalid._replace(cause=Cause.CONFIG, is_invalid=True))
            history.add(added.invalid[-1])
            continue
        planner.compare(runs)
        new = {run.id: run for run in runs if run.id not in history.runs}
        if not new:  # other overrides have given the same config
            history.rejected.add(first.config)
        for run in new.values():
            history.add(outcome := planned_outcome(run))
            added.runs.append(run)
            if not outcome.state.is_final:
                room -= 1
    return added


def planned_outcome(run: PlannedRun) -> Outcome:
    """Returns a run's outcome as it will be once the plan is carried out."""
    assert run.proposal
    if not run.existing or run.action.gives_job:
        return Outcome(run.id, run.proposal)
    status, proposal = run.existing, run.proposal._replace(token="")  # an earlier command ran it
    if status.is_inferred:
        return Outcome(run.id, proposal, status.state, status.error, cause=status.cause)
    return outcome_of(status.folder, proposal, status.record)


def invalid_run_id(search: Search, proposal: Proposal) -> str:
    """Returns the id of the folder that records a config which does not pass the app's checks."""
    return digest([search.overrides(proposal), proposal.lineage])


def connect(runs: Sequence[PlannedRun], method: Method, history: History) -> None:
    """Gives a search's runs what they need of it, before they are written."""
    trials = {trial.config: trial for trial in history.trials(Stage.TRIAL)}
    for run in runs:
        run.prepare = method.prepare
        if method.search.pruning and run.proposal and run.proposal.stage is Stage.TRIAL:
            run.pruning = method.search.pruning
            run.siblings = [each.id for each in trials[run.proposal.config].runs]
