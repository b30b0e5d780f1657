"""Training metrics, summed on the device so that no step waits for a transfer to the host."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from emojax.models.family import Total


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class StepMetrics:
    """The totals of one step, packed into one array, because each output array adds to the dispatch time.

    Attributes:
        names: The name of each row of `totals`.
        totals: The sum and the weight of each metric.
        is_finite: False if the step was skipped because its loss or gradient was not finite.
    """

    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    totals: Float[Array, "N 2"]
    is_finite: Bool[Array, ""]

    @classmethod
    def from_totals(cls, totals: Mapping[str, Total], is_finite: Bool[Array, ""]) -> Self:
        """Packs the `totals` that `Family.loss` returns, and the step's `is_finite` flag."""
        return cls(tuple(totals), jnp.array(list(totals.values()), jnp.float32), is_finite)


class SkipCounts(NamedTuple):
    """Counts of the steps that were skipped because their loss or gradient was not finite."""

    total: int  # in the entire run
    consecutive: int  # ending at the latest step
    max_consecutive: int  # the largest value of `consecutive` since the accumulator was created


class MetricWindow(NamedTuple):
    """The sums over a window of consecutive steps. The device may still be computing them."""

    names: tuple[str, ...]  # of each row of `totals`
    totals: Float[Array, "N 2"]  # the sum and the weight of each metric
    skip_counts: Int[Array, " 3"]  # the fields of `SkipCounts`

    def fetch_results(self) -> tuple[dict[str, Total], SkipCounts]:
        """Waits for the device, and returns the totals of the window's finite steps, and the run's skip counts."""
        totals, skip_counts = jax.device_get((self.totals, self.skip_counts))
        rows = zip(self.names, totals.tolist(), strict=True)
        return {name: Total(*row) for name, row in rows}, SkipCounts(*skip_counts.tolist())


class MetricAccumulator:
    """Sums `StepMetrics` over windows of steps, without waiting for the device."""

    def __init__(self, skip_counts: SkipCounts) -> None:
        """Starts an empty window, and continues counting from `skip_counts`."""
        self._names: tuple[str, ...] = ()
        self._totals: Array | None = None
        self._skip_counts: Any = np.array(skip_counts, np.int32)

    def add_step(self, metrics: StepMetrics) -> None:
        """Adds `metrics` to the current window, or counts a skip if its step was not finite."""
        totals = np.zeros(metrics.totals.shape, np.float32) if self._totals is None else self._totals
        self._names = metrics.names
        self._totals, self._skip_counts = _add_step(totals, self._skip_counts, metrics.totals, metrics.is_finite)

    def close_window(self) -> MetricWindow:
        """Returns the sums since the previous call, and resets the totals to zero."""
        assert self._totals is not None, "a window needs at least one step"
        window = MetricWindow(self._names, self._totals, self._skip_counts)
        self._totals = None
        return window


@jax.jit
def _add_step(
    totals: Float[Array, "N 2"],
    skip_counts: Int[Array, " 3"],
    step_totals: Float[Array, "N 2"],
    is_finite: Bool[Array, ""],
) -> tuple[Float[Array, "N 2"], Int[Array, " 3"]]:
    total_skips, consecutive_skips, max_consecutive_skips = skip_counts
    consecutive_skips = jnp.where(is_finite, 0, consecutive_skips + 1)
    total_skips += ~is_finite
    max_consecutive_skips = jnp.maximum(max_consecutive_skips, consecutive_skips)
    skip_counts = jnp.stack([total_skips, consecutive_skips, max_consecutive_skips])
    return totals + jnp.where(is_finite, step_totals, 0), skip_counts
