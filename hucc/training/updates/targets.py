"""Computes a rollout's targets: from a record where that is safe, and otherwise in torch."""

import logging
from types import CodeType
from typing import Any

from torch.optim.optimizer import register_optimizer_step_pre_hook

from hucc import _native
from hucc.capture.driver import Record, Recording, record_call
from hucc.capture.guards import guard_of, is_failed_guard
from hucc.capture.recorder import Recorder
from hucc.capture.recording import active_recorder
from hucc.capture.trace import NotCapturableError, first_difference
from hucc.core.tensors import Tensors
from hucc.training.experience.source import ShouldCancel
from hucc.training.parts import TrainingSetup
from hucc.training.updates.contract import PythonValues
from hucc.training.updates.cpu_graph import bfloat16_in
from hucc.training.updates.obstacles import is_wasteful, obstacle_in_objects
from hucc.training.updates.recording import parts_of

log = logging.getLogger(__name__)


class _Record(Record[Tensors]):
    is_steady = False  # whether two recordings in a row have had this signature
    is_current = True  # whether no user's code has run since the last of them

    def run_if_guard_holds(self) -> bool:
        """Returns False, and changes nothing, if the rollout fails its guard."""
        states = [(each, each.get_state()) for each in self.generators]
        try:
            self.run()
        except ValueError as error:
            if not is_failed_guard(error):
                raise
            for generator, state in states:
                generator.set_state(state)
            return False
        return True


class Targets:
    """Records `Learner.rollout_targets` by the same rules as an update.

    A deterministic run tries to record them for each rollout anew after a refusal. So whether torch
    or a program has rounded them does not depend on where the run was resumed.
    """

    def __init__(self, setup: TrainingSetup, should_cancel: ShouldCancel) -> None:
        self._setup, self._user_code, self._should_cancel = setup, setup.user_code, should_cancel
        self._uses_torch = setup.device.type != "cpu"
        self._records: dict[str | None, _Record] = {}  # by their guards
        self._last: _Record | None = None  # the one whose targets the source has
        self._rollout: Tensors = {}
        self.declared: dict[CodeType, dict[str, Any]] = {}  # that has taken part
        self._code_runs = self._user_code.runs  # as of the last call
        self._recordings = self._repeats = 0
        self._refusal: str | None = None
        self._has_announced = False

    def use_torch(self) -> None:
        self._uses_torch, self._last, self._refusal = True, None, None
        self._records, self.declared = {}, {}

    def native(self) -> _native.Program | None:
        """Returns a program that overwrites the last targets with the next, if there is one."""
        last = self._last_in_use()
        return last.program.native if last and not last.program.noise else None

    def note_burst(self, has_failed_guard: bool) -> None:
        self._repeats += 1
        if has_failed_guard:
            self._last = None

    def _last_in_use(self) -> _Record | None:
        is_current = self._code_runs == self._user_code.runs
        return self._last if self._last and self._last.is_steady and is_current else None

    def __call__(self, rollout: Tensors) -> Tensors:
        if self._refusal and not self._has_announced:  # by now, the update has not been refused
            log.info("%-10srollout_targets is left to torch, because %s.", "targets", self._refusal)
            self._has_announced = True
        follows_user_code = self._code_runs != self._user_code.runs
        if follows_user_code or rollout is not self._rollout:
            for record in self._records.values():
                record.is_current = False
        self._last, self._rollout = None, rollout
        usable = (each for each in self._records.values() if each.is_steady and each.is_current)
        if fitting := next((each for each in usable if each.run_if_guard_holds()), None):
            self._last, self._repeats = fitting, self._repeats + 1
            return fitting.outputs
        if is_wasteful(self._setup.config, self._recordings, self._repeats):
            self.use_torch()
        if self._uses_torch or obstacle_in_objects(self._setup):
            with self._user_code.watching():
                return self._setup.rollout_targets(rollout)
        self._recordings += 1
        recording = self._run_recorded(is_rehearsal=False)
        has_users_code = bool(self.declared.keys() - self._user_code.declared.keys())
        try:
            self._last = self._adopt(recording, follows_user_code)
        except NotCapturableError as error:
            if not self._setup.config.deterministic:
                self.use_torch()
            self._refusal = str(error)
        if has_users_code and not (self._last and self._last.is_steady):
            self._user_code.has_run = True  # it has not yet been seen to keep its promise
        self._code_runs = self._user_code.runs
        return self._last.outputs if self._last else recording.outputs

    def _adopt(self, recording: Recording[Tensors], follows_user_code: bool) -> _Record:
        """Returns a record that has repeated the call. Raises NotCapturableError if none can."""
        if (trace := recording.trace).refusal:
            raise NotCapturableError(trace.refusal)
        setup, record = self._setup, self._records.pop(guard_of(trace), None)
        if record and not first_difference(record.signature, trace.signature()):
            record.is_steady, record.is_current = record.is_steady or not follows_user_code, True
            if difference := record.repeat(recording):
                raise NotCapturableError(difference)
        else:
            record = None  # frees its memory first
            weights = setup.named_parameters().values
            record = _Record(recording, weights, setup.kernels, bfloat16=bfloat16_in(setup))
        self._records[guard_of(trace)] = record
        return record

    def _run_recorded(self, is_rehearsal: bool) -> Recording[Tensors]:
        setup, recorder = self._setup, Recorder(self._setup.device)
        values = PythonValues(setup, self.declared, self._should_cancel, is_rehearsal)
        declares_all = is_rehearsal or setup.config.learner.graph is True

        def refuse_step(*_: object) -> None:
            """Only an update's record follows schedules, and shares gradients with other ranks."""
            if active_recorder() is recorder:
                recorder.refuse("it steps an optimiser")

        with register_optimizer_step_pre_hook(refuse_step):
            recording = record_call(
                lambda: setup.rollout_targets(self._rollout),
                parts_of(setup),
                recorder,
                declares_all,
            )
        recording.trace.refusal = recording.trace.refusal or values.change()
        self.declared = recording.user_code
        return recording

    def rehearse(self) -> str | None:
        """Lets torch and the record each compute targets, and undoes that. Returns any difference.

        It may leave the source paused.
        """
        if not (self._last_in_use() and self._setup.source.pause(self._should_cancel)):
            return None
        kept = [(t, t.clone()) for each in self._records.values() for t in each.outputs.values()]
        recording = self._run_recorded(is_rehearsal=True)
        try:
            record, refusal = self._records.get(guard_of(recording.trace)), recording.trace.refusal
            is_comparable = record and record.is_current and not refusal
            return record.difference(recording) if record and is_comparable else refusal
        finally:
            recording.undo()
            for tensor, copy in kept:
                tensor.copy_(copy)
