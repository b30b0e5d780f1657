"""The phase, learning rate and KL weight of each training step. A run's first invocation fixes them."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from emojax.errors import UserError
from emojax.models.family import Phase
from emojax.runs.settings import TrainingConfig

DEFAULT_VALIDATION_COUNT = 12
"""The number of validations in a run that does not set `valid_every`."""

_MAX_WARMUP_DIVISOR = 10
"""The learning rate warmup lasts at most 1/10 of a run."""
_FIELD_NAMES_BY_KEY = {
    "steps": "step_count",
    "starts": "phase_offsets",
    "anneals": "kl_anneal_lengths",
    "valid_every": "validation_interval",
    "learning_rate": "peak_learning_rate",
    "final_rate_share": "final_learning_rate_fraction",
    "warmup_steps": "warmup_length",
}
"""The field of `Schedule` that each key of the `schedule` object of run.json stores."""


def compute_step_count(config: TrainingConfig, steps_per_epoch: int) -> int:
    """Returns the length of a run: `config.steps`, or `config.epochs` times `steps_per_epoch` if that is less."""
    limits = []
    if config.steps is not None:
        limits.append(config.steps)
    if config.epochs is not None:
        limits.append(math.ceil(config.epochs * steps_per_epoch))
    return min(limits)


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The hyperparameters that depend on the training step. Steps are numbered from 1.

    Attributes:
        step_count: The planned length of the run. If the run is extended, later steps keep the final values.
        phase_offsets: For each phase, the number of steps before it.
        kl_anneal_lengths: For each phase, the number of steps in which its KL weight rises from 0 to 1.
        validation_interval: The number of steps between validations.
        peak_learning_rate: The learning rate before warmup and decay are applied.
        final_learning_rate_fraction: The fraction of the peak to which the learning rate decays linearly.
        warmup_length: The number of steps of each phase in which the learning rate rises from 0.
    """

    step_count: int
    phase_offsets: Sequence[int]
    kl_anneal_lengths: Sequence[int]
    validation_interval: int
    peak_learning_rate: float
    final_learning_rate_fraction: float
    warmup_length: int

    @classmethod
    def from_config(cls, config: TrainingConfig, phases: Sequence[Phase], steps_per_epoch: int) -> Self:
        """Plans the schedule of a new run.

        Args:
            config: The run's settings.
            phases: The model's training phases, with the pretraining phases first.
            steps_per_epoch: The number of batches in one pass over the training data.

        Returns:
            The schedule.

        Raises:
            UserError: If pretraining would take all steps.
        """
        step_count = compute_step_count(config, steps_per_epoch)
        pretrain_steps = config.pretrain_steps
        if pretrain_steps is None:
            pretrain_steps = int(config.pretrain_share * step_count)
        phase_offsets = _compute_phase_offsets(phases, step_count, pretrain_steps)
        phase_lengths = [end - start for start, end in itertools.pairwise([*phase_offsets, step_count])]
        default_validation_interval = max(config.log_every, math.ceil(step_count / DEFAULT_VALIDATION_COUNT))
        return cls(
            step_count=step_count,
            phase_offsets=phase_offsets,
            kl_anneal_lengths=[
                round(config.anneal_share * length) if phase.annealed else 0
                for phase, length in zip(phases, phase_lengths, strict=True)
            ],
            validation_interval=config.valid_every or default_validation_interval,
            peak_learning_rate=config.learning_rate,
            final_learning_rate_fraction=config.final_rate_share,
            warmup_length=config.warmup_steps,
        )

    def to_json(self) -> dict[str, Any]:
        """Returns the `schedule` object of run.json."""
        return {key: getattr(self, field_name) for key, field_name in _FIELD_NAMES_BY_KEY.items()}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Returns the schedule that `to_json` stored as `content`."""
        return cls(**{field_name: content[key] for key, field_name in _FIELD_NAMES_BY_KEY.items()})

    def get_phase_index(self, step: int) -> int:
        """Returns the index of the phase that contains `step`."""
        return max(phase_index for phase_index, offset in enumerate(self.phase_offsets) if offset < step)

    def iterate_phase_ranges(self, first_step: int, last_step: int) -> Iterator[tuple[int, range]]:
        """Yields the index and the steps of each phase, limited to `first_step` through `last_step` inclusive."""
        for phase_index, (offset, phase_end) in enumerate(itertools.pairwise([*self.phase_offsets, last_step])):
            step_range = range(max(first_step, offset + 1), min(last_step, phase_end) + 1)
            if step_range:
                yield phase_index, step_range

    def get_kl_weight(self, step: int) -> float:
        """Returns the weight of the KL divergence in the objective at `step`."""
        return self._compute_linear_ramp(step, self.kl_anneal_lengths[self.get_phase_index(step)])

    def get_learning_rate(self, step: int) -> float:
        """Returns the learning rate at `step`: a linear decay over the run, times a linear warmup in each phase."""
        step = min(step, self.step_count)
        decay_factor = 1 - (1 - self.final_learning_rate_fraction) * step / self.step_count
        warmup_length = min(self.warmup_length, self.step_count // _MAX_WARMUP_DIVISOR)
        return self.peak_learning_rate * decay_factor * self._compute_linear_ramp(step, warmup_length)

    def is_objective_final(self, step: int) -> bool:
        """Returns whether `step` is in the last phase at KL weight 1. Only such a step can be the best checkpoint."""
        is_last_phase = self.get_phase_index(step) == len(self.phase_offsets) - 1
        return is_last_phase and self.get_kl_weight(step) == 1

    def _compute_linear_ramp(self, step: int, ramp_length: int) -> float:
        """Returns a factor that rises from 0 to 1 over the first `ramp_length` steps of the phase of `step`."""
        step_in_phase = step - self.phase_offsets[self.get_phase_index(step)]
        return min(1.0, step_in_phase / max(1, ramp_length))


def _compute_phase_offsets(phases: Sequence[Phase], step_count: int, pretrain_steps: int) -> list[int]:
    """Divides `pretrain_steps` evenly among the pretraining phases, and the remaining steps among the others."""
    pretraining_phase_count = sum(phase.pretraining for phase in phases)
    main_phase_count = len(phases) - pretraining_phase_count
    if not pretraining_phase_count:
        pretrain_steps = 0
    if pretrain_steps >= step_count:
        raise UserError(
            f"`pretrain_steps`={pretrain_steps} must be less than the run's {step_count} steps, which include it"
        )
    pretraining_offsets = _split_evenly(0, pretrain_steps, pretraining_phase_count)
    return pretraining_offsets + _split_evenly(pretrain_steps, step_count, main_phase_count)


def _split_evenly(start: int, end: int, interval_count: int) -> list[int]:
    """Returns the start of each of `interval_count` nearly equal intervals from `start` to `end`."""
    return [start + (end - start) * index // interval_count for index in range(interval_count)]
