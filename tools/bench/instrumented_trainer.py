"""A `Trainer` that measures what metrics.jsonl does not record. It depends on private members of `Trainer`."""

import time
from typing import Any

import jax
import jax.numpy as jnp

from bench.case import BenchmarkCase
from bench.measurements import Measurements, get_peak_host_mib
from bench.trials import wait_for_exclusive_access
from emojax.training.compilation import CompiledSteps
from emojax.training.loop import Trainer
from emojax.training.metric_writer import MetricWriter

WINDOW_STEP_COUNT = 10
"""The training steps in one line of metrics.jsonl. The first window is a warm-up, and is not timed."""


def make_instrumented_trainer(case: BenchmarkCase, measurements: Measurements) -> type[Trainer]:
    """Returns a `Trainer` subclass that runs `case` and adds its results to `measurements`."""

    class InstrumentedTrainer(Trainer):
        def _prepare_phase(self, phase_index: int, step_range: range) -> CompiledSteps:
            start_time = time.perf_counter()
            compiled_steps = super()._prepare_phase(phase_index, step_range)
            measurements["compile"] = time.perf_counter() - start_time
            if case.job == "loop":
                return self._replace_with_no_op(compiled_steps, step_range)
            if case.is_trial:
                self._time_bare_steps(compiled_steps, step_range)  # a GPU loads each executable at its first call
                wait_for_exclusive_access()
            if case.should_time_bare_step:
                measurements["bare_step_rate"] = self._time_bare_steps(compiled_steps, step_range[WINDOW_STEP_COUNT:])
            return compiled_steps

        def _validate_and_save(
            self,
            record: dict[str, Any],
            should_validate: bool,
            valid_step: jax.stages.Compiled,
            metric_writer: MetricWriter,
        ) -> dict[str, Any]:
            measurements["peak_before_save_mib"] = get_peak_host_mib()
            if case.is_trial:
                metric_writer.write(record)
                return record
            return super()._validate_and_save(record, should_validate, valid_step, metric_writer)

        def _time_bare_steps(self, compiled_steps: CompiledSteps, step_range: range) -> float:
            """Returns the tokens per second on the batches of `step_range`, which are built before timing starts."""
            batches = list(self._input_pipeline.iterate_train_inputs(step_range))
            state = jax.block_until_ready(jax.tree.map(jnp.copy, self._state))
            step_metrics = []
            start_time = time.perf_counter()
            for _, shape, inputs in batches:
                state, metrics = compiled_steps.train[shape](state, *inputs)
                step_metrics.append(metrics)
            jax.block_until_ready(state)
            seconds = time.perf_counter() - start_time

            token_count = 0.0
            for metrics in jax.device_get(step_metrics):
                _, loss_weight = metrics.totals[metrics.names.index("loss")]
                token_count += loss_weight
            return token_count / seconds

        def _replace_with_no_op(self, compiled_steps: CompiledSteps, step_range: range) -> CompiledSteps:
            """Runs one training step, and returns steps that only repeat its metrics."""
            _, shape, inputs = next(self._input_pipeline.iterate_train_inputs(step_range))
            self._state, metrics = compiled_steps.train[shape](self._state, *inputs)
            no_op_steps: dict[Any, Any] = dict.fromkeys(compiled_steps.train, lambda state, *_: (state, metrics))
            return compiled_steps._replace(train=no_op_steps)

    return InstrumentedTrainer
