"""The training loop: Algorithm 1, in phases, with validation, checkpoints and early stopping."""

import dataclasses
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
from jax.sharding import Mesh

from emojax.errors import TrainingInterruptedError, UserError
from emojax.models.family import Family, Total, select_trainable_params
from emojax.runs.checkpoints import CheckpointStore
from emojax.runs.run_directory import RunDirectory
from emojax.runs.training_progress import TrainingProgress
from emojax.runtime.allocator import release_freed_memory
from emojax.runtime.distributed import all_gather_integers, is_multi_host, is_primary_host
from emojax.runtime.sharding import get_replicated_sharding
from emojax.tracking.tracker import Tracker
from emojax.training.compilation import CompiledSteps, compile_steps
from emojax.training.input_pipeline import InputPipeline, prefetch_items
from emojax.training.metric_sums import MetricAccumulator, MetricWindow, SkipCounts
from emojax.training.metric_writer import MetricWriter, open_metric_writer
from emojax.training.optimizer import make_optimizer
from emojax.training.profiler import Profiler
from emojax.training.signals import NO_SIGNAL, defer_signals
from emojax.training.step import TrainState, make_train_step, make_valid_step

log = logging.getLogger(__name__)

MAX_CONSECUTIVE_SKIPS = 10
"""Training stops as diverged when this many consecutive steps have a non-finite loss or gradient."""
HOST_POLL_INTERVAL = 10
"""The number of steps between the collectives in which several hosts agree whether to save or to stop."""

type Callback = Callable[[dict[str, Any]], object]
"""Receives a record of metrics.jsonl, and returns true to pause the run at that record's step."""


class Trainer:
    """Runs the training steps of one invocation."""

    def __init__(
        self,
        run: RunDirectory,
        family: Family,
        input_pipeline: InputPipeline,
        mesh: Mesh,
        checkpoints: CheckpointStore,
        progress: TrainingProgress,
        state: TrainState,
    ) -> None:
        """Initializes the trainer.

        Args:
            run: The settings and the schedule.
            family: The model.
            input_pipeline: The inputs of each step.
            mesh: The devices over which each batch is sharded.
            checkpoints: Where the primary host saves.
            progress: The progress to resume from.
            state: The state at `progress.step`, replicated over `mesh`. The first step donates its buffers.
        """
        self._run = run
        self._family = family
        self._input_pipeline = input_pipeline
        self._mesh = mesh
        self._checkpoints = checkpoints
        self._state = state
        self._optimizer = make_optimizer(run.settings.clip_norm, run.settings.weight_decay)
        self._last_save_time = 0.0
        self._callback: Callback | None = None
        self._is_stop_requested = False
        self._pending_log: Future[dict[str, Any]] | None = None
        # The logging thread updates these three, so the loop waits for `_pending_log` before it uses them.
        self._progress = progress
        self._window_start_time = 0.0
        self._pending_timings: dict[str, float] = {}  # for the next record

    def train(
        self, step_count: int, stop_after: int | None, profile: bool, callback: Callback | None, tracker: Tracker | None
    ) -> bool:
        """Trains until the run ends, is paused, or stops early.

        Args:
            step_count: The last step of the run.
            stop_after: The number of further steps after which to pause, or None.
            profile: Whether to write a profiler trace.
            callback: Called in this thread after each record is written, or None.
            tracker: Receives each record, or None.

        Returns:
            False if `stop_after` or `callback` has paused the run, and otherwise True.

        Raises:
            TrainingInterruptedError: After a signal, once the current step is saved.
            UserError: If training diverges, or a checkpoint cannot be saved.
        """
        self._callback = callback
        start_step = self._progress.step
        last_step = step_count if stop_after is None else min(step_count, start_step + stop_after)
        if start_step < last_step and not self._should_stop_early():
            with (
                open_metric_writer(self._run, start_step, step_count, tracker) as metric_writer,
                Profiler(self._run.path, enabled=profile and is_primary_host()) as profiler,
            ):
                for phase_index, step_range in self._run.schedule.iterate_phase_ranges(start_step + 1, last_step):
                    self._train_phase(phase_index, step_range, step_count, metric_writer, profiler)
                    if self._is_stop_requested:
                        break

        if self._progress.step >= step_count:
            return True
        if self._should_stop_early():
            log.info("Stopped early at step %d; to continue, increase `patience`", self._progress.step)
            return True
        log.info("Paused after step %d; the same command resumes", self._progress.step)
        return False

    def _should_stop_early(self) -> bool:
        return self._progress.validations_without_improvement >= self._run.settings.patience

    def _train_phase(
        self, phase_index: int, step_range: range, step_count: int, metric_writer: MetricWriter, profiler: Profiler
    ) -> None:
        """Compiles and runs the steps of one phase, and returns with the last one saved.

        A signal that arrives while the next phase compiles may therefore end the process immediately.
        """
        metric_writer.set_status(f"compiling {self._family.phases[phase_index].name}")
        compile_start_time = time.perf_counter()
        compiled_steps = self._prepare_phase(phase_index, step_range)
        self._restart_timers("compile_seconds", compile_start_time)
        with defer_signals() as received_signals:
            self._run_steps(compiled_steps, step_range, step_count, received_signals, metric_writer, profiler)
            self._checkpoints.wait_for_save()
            self._raise_if_interrupted(received_signals)

    def _prepare_phase(self, phase_index: int, step_range: range) -> CompiledSteps:
        """Resets the optimizer's moments at the start of a phase, and compiles for each batch shape in `step_range`."""
        release_freed_memory()
        if step_range[0] == self._run.schedule.phase_offsets[phase_index] + 1:
            self._state = self._state._replace(optimizer=None)  # frees the old moments before allocating new ones
            initialize_optimizer = jax.jit(self._optimizer.init, out_shardings=get_replicated_sharding(self._mesh))
            self._state = self._state._replace(
                optimizer=initialize_optimizer(select_trainable_params(self._state.params))
            )
        phase = self._family.phases[phase_index]
        microbatch_count = self._run.settings.accumulate
        return compile_steps(
            make_train_step(self._family, phase, self._optimizer, self._mesh, microbatch_count),
            make_valid_step(self._family, phase, self._mesh, microbatch_count),
            self._state,
            self._input_pipeline.make_dummy_inputs(step_range),
            next(self._input_pipeline.iterate_valid_inputs()),
        )

    def _run_steps(
        self,
        compiled_steps: CompiledSteps,
        step_range: range,
        step_count: int,
        received_signals: Sequence[int],
        metric_writer: MetricWriter,
        profiler: Profiler,
    ) -> None:
        """Runs the steps of `step_range`, until training must stop. It blocks only to save and for the callback."""
        accumulator = MetricAccumulator(
            SkipCounts(self._progress.skipped_step_count, self._progress.consecutive_skip_count, max_consecutive=0)
        )
        with ThreadPoolExecutor(max_workers=1) as logging_thread:
            for step, shape, inputs in prefetch_items(self._input_pipeline.iterate_train_inputs(step_range)):
                self._state, metrics = compiled_steps.train[shape](self._state, *inputs)
                accumulator.add_step(metrics)
                profiler.record_step(metrics)

                is_interrupted, is_save_overdue = self._poll_hosts(step, received_signals)
                should_validate = step % self._run.schedule.validation_interval == 0 or step == step_count
                if should_validate or is_interrupted or is_save_overdue or step == step_range[-1]:
                    record = self._build_record(self._close_window(accumulator), step)
                    record = self._validate_and_save(record, should_validate, compiled_steps.valid, metric_writer)
                    self._run_callback(record)
                    if is_interrupted or self._is_stop_requested or self._should_stop_early():
                        return
                elif step % self._run.settings.log_every == 0:
                    window = self._close_window(accumulator)
                    self._pending_log = logging_thread.submit(self._log_window, window, step, metric_writer)
                    if self._callback is not None:
                        self._run_callback(self._pending_log.result())
                    if self._is_stop_requested:
                        self._save_logged_step(compiled_steps.valid, metric_writer)
                        return

    def _run_callback(self, record: dict[str, Any]) -> None:
        """Passes `record` to the callback, if there is one, and requests a stop if it returns true on any host."""
        if self._callback is not None:
            self._is_stop_requested = bool(all_gather_integers([bool(self._callback(record))]).any())
            self._window_start_time = time.perf_counter()

    def _poll_hosts(self, step: int, received_signals: Sequence[int]) -> tuple[bool, bool]:
        """Returns whether any host has received a signal, and whether `save_seconds` have elapsed on any host."""
        if is_multi_host() and step % HOST_POLL_INTERVAL:
            return False, False
        is_save_overdue = time.perf_counter() - self._last_save_time > self._run.settings.save_seconds
        is_any_interrupted, is_any_overdue = all_gather_integers([bool(received_signals), is_save_overdue]).max(axis=0)
        return bool(is_any_interrupted), bool(is_any_overdue)

    def _raise_if_interrupted(self, received_signals: Sequence[int]) -> None:
        """Raises `TrainingInterruptedError` on every host if any host has received a signal."""
        signal_number = all_gather_integers([max(received_signals, default=NO_SIGNAL)]).max()
        if signal_number != NO_SIGNAL:
            raise TrainingInterruptedError(signal_number, f"saved step {self._progress.step}; the same command resumes")

    def _close_window(self, accumulator: MetricAccumulator) -> MetricWindow:
        """Returns the metrics since the previous record, after raising any error of the logging or saving thread."""
        # The previous window ended `log_every` steps ago, so the device still has queued steps during this wait.
        if self._pending_log is not None:
            self._pending_log.result()
        self._checkpoints.wait_for_save(block=False)
        return accumulator.close_window()

    def _log_window(self, window: MetricWindow, step: int, metric_writer: MetricWriter) -> dict[str, Any]:
        record = self._build_record(window, step)
        metric_writer.write(record)
        return record

    def _build_record(self, window: MetricWindow, step: int) -> dict[str, Any]:
        """Waits for the window that ends at `step`, adds it to the progress, and returns its line of metrics.jsonl."""
        totals, skip_counts = window.fetch_results()
        window_end_time = time.perf_counter()
        token_count = round(float(totals["loss"].weight))
        self._advance_progress(step, token_count, skip_counts)
        schedule = self._run.schedule
        record = {
            "step": step,
            "phase": self._family.phases[schedule.get_phase_index(step)].name,
            **_compute_means(totals),
            "tokens": self._progress.token_count,
            "tokens_per_second": token_count / (window_end_time - self._window_start_time),
            "kl_weight": schedule.get_kl_weight(step),
            "learning_rate": schedule.get_learning_rate(step),
            "skipped": skip_counts.total,
            **self._pending_timings,
        }
        self._window_start_time = window_end_time
        self._pending_timings = {}
        return record

    def _advance_progress(self, step: int, token_count: int, skip_counts: SkipCounts) -> None:
        if skip_counts.max_consecutive >= MAX_CONSECUTIVE_SKIPS:
            raise _make_divergence_error(step)
        if skip_counts.total > self._progress.skipped_step_count:
            log.warning("Skipped %d steps with a non-finite loss or gradient by step %d", skip_counts.total, step)
        self._progress = dataclasses.replace(
            self._progress,
            step=step,
            token_count=self._progress.token_count + token_count,
            skipped_step_count=skip_counts.total,
            consecutive_skip_count=skip_counts.consecutive,
        )

    def _validate_and_save(
        self,
        record: dict[str, Any],
        should_validate: bool,
        valid_step: jax.stages.Compiled,
        metric_writer: MetricWriter,
    ) -> dict[str, Any]:
        """Writes and returns `record`, with the validation metrics if they are due, and starts saving a checkpoint."""
        # If the latest step was skipped as non-finite, validate too, so that diverged parameters are never saved.
        if should_validate or self._progress.consecutive_skip_count:
            valid_metrics = self._compute_validation_metrics(valid_step)
            record = record | {f"valid_{name}": mean for name, mean in valid_metrics.items()}
            if should_validate and self._run.schedule.is_objective_final(self._progress.step):
                self._progress = self._progress.add_validation(valid_metrics["loss"])
        metric_writer.write(record)
        self._save_checkpoint(metric_writer)
        return record

    def _save_logged_step(self, valid_step: jax.stages.Compiled, metric_writer: MetricWriter) -> None:
        """Starts saving a checkpoint of the current step, whose record is already written."""
        if self._progress.consecutive_skip_count:
            self._compute_validation_metrics(valid_step)  # raises if the parameters have diverged
        self._save_checkpoint(metric_writer)

    def _save_checkpoint(self, metric_writer: MetricWriter) -> None:
        save_start_time = time.perf_counter()
        metric_writer.flush_files()
        if is_primary_host():
            self._checkpoints.save(self._progress, self._state.params, self._state.optimizer)
        self._restart_timers("save_seconds", save_start_time)

    def _compute_validation_metrics(self, valid_step: jax.stages.Compiled) -> dict[str, float]:
        batch_totals = [
            valid_step(self._state.params, *inputs) for inputs in self._input_pipeline.iterate_valid_inputs()
        ]
        totals = jax.tree.map(lambda *values: sum(map(float, values)), *jax.device_get(batch_totals))
        means = _compute_means(totals)
        if not math.isfinite(means["loss"]):
            raise _make_divergence_error(self._progress.step)
        return means

    def _restart_timers(self, timing_name: str, pause_start_time: float) -> None:
        """Excludes a pause from the throughput, and reports its duration as `timing_name` in the next record."""
        now = time.perf_counter()
        self._window_start_time = now
        self._last_save_time = now
        self._pending_timings = {timing_name: now - pause_start_time}


def _compute_means(totals: Mapping[str, Total]) -> dict[str, Any]:
    """Returns the mean of each total except the objective, `loss` first. A mean is None if every step was skipped."""
    names = ["loss", *sorted(totals.keys() - {"loss", "objective"})]
    return {name: totals[name].sum / totals[name].weight if totals[name].weight else None for name in names}


def _make_divergence_error(step: int) -> UserError:
    return UserError(
        f"the loss is no longer finite by step {step}, so those parameters were not saved;"
        " start a new run with a lower `learning_rate` or `clip_norm`"
    )
