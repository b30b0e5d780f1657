"""The counters of a training run, which each checkpoint stores beside its parameters."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

_FIELD_NAMES_BY_KEY = {
    "step": "step",
    "tokens": "token_count",
    "best_step": "best_step",
    "best_loss": "best_loss",
    "failures": "validations_without_improvement",
    "skipped": "skipped_step_count",
    "skipped_in_a_row": "consecutive_skip_count",
    "checksums": "checksums",
}
"""The field of `TrainingProgress` that each key of a checkpoint's `progress` item stores."""


@dataclasses.dataclass(frozen=True)
class TrainingProgress:
    """The state of a run besides its arrays. It is saved atomically with them, so the two are always consistent.

    Attributes:
        step: The number of completed training steps. Batches and random keys are functions of the step, so it is
            also the position in the data and the random state.
        token_count: The number of reply tokens trained on.
        best_step: The step with the lowest validation loss, or None before any validation of the final objective.
        best_loss: The validation loss at `best_step`.
        validations_without_improvement: The number of validations since `best_step`, for early stopping.
        skipped_step_count: The number of steps that were skipped because their loss or gradient was not finite.
        consecutive_skip_count: The number of consecutive skipped steps that end at `step`.
        checksums: The CRC-32 of each saved pytree, by item name. Checkpoints of early releases have none.
    """

    step: int = 0
    token_count: int = 0
    best_step: int | None = None
    best_loss: float | None = None
    validations_without_improvement: int = 0
    skipped_step_count: int = 0
    consecutive_skip_count: int = 0
    checksums: Mapping[str, int] = dataclasses.field(default_factory=dict, compare=False)

    @property
    def inference_step(self) -> int:
        """The step whose parameters generate replies: `best_step` if there is one, and otherwise `step`."""
        return self.best_step or self.step

    def add_validation(self, loss: float) -> Self:
        """Returns the progress after a validation at `step` has measured `loss`."""
        if self.best_loss is None or loss < self.best_loss:
            return dataclasses.replace(self, best_step=self.step, best_loss=loss, validations_without_improvement=0)
        return dataclasses.replace(self, validations_without_improvement=self.validations_without_improvement + 1)

    def reset_best_step(self) -> Self:
        """Returns the progress without a best step, so that the next validation becomes the best."""
        return dataclasses.replace(self, best_step=None, best_loss=None, validations_without_improvement=0)

    def to_json(self) -> dict[str, Any]:
        """Returns the `progress` item of a checkpoint."""
        return {key: getattr(self, field_name) for key, field_name in _FIELD_NAMES_BY_KEY.items()}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Returns the progress that `to_json` stored as `content`. A key that is absent takes its default."""
        return cls(**{_FIELD_NAMES_BY_KEY[key]: value for key, value in content.items()})
