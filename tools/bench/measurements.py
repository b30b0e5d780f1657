"""Reads a process's memory use and a run's metrics, and summarizes the measurements of a benchmark's rounds."""

import json
import re
import resource
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from emojax.runs.run_directory import METRICS_FILE

KIB_PER_MIB = 1024

Measurements = dict[str, float]
"""The results of one round. `rate` is tokens or replies per second, and `compile` is seconds including the warm-up."""


class _SummaryField(NamedTuple):
    """How an optional measurement is combined over the rounds, and printed."""

    aggregate: Callable[[list[float]], float]
    template: str
    scale: float = 1


_SUMMARY_FIELDS = {
    "latency": _SummaryField(statistics.median, "{:.0f} ms per batch", 1000),
    "bare_step_rate": _SummaryField(statistics.median, "bare step {:,.0f} tokens/s"),
    "step_seconds": _SummaryField(statistics.median, "{:.2f} ms per step", 1000),
    "peak_before_save_mib": _SummaryField(max, "host peak before saving {:,.0f} MiB"),
    "peak_host_mib": _SummaryField(max, "host peak {:,.0f} MiB"),
    "peak_device_mib": _SummaryField(max, "device peak {:,.0f} MiB"),
    "padding": _SummaryField(max, "padding {:.0%}"),
    "matmul_utilization": _SummaryField(statistics.median, "matmul utilization {:.0%}"),
    "peak_matmul_rate": _SummaryField(statistics.median, "peak matmul rate {:,.0f} GFLOP/s", 1e-9),
}


def get_peak_host_mib() -> int:
    """Returns the peak resident memory of this process."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // KIB_PER_MIB


def read_memory_mib(process_id: int, field_name: str) -> int:
    """Returns the field `field_name`, such as VmRSS, of the Linux status file of the process `process_id`."""
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(re.findall(rf"{field_name}:\s*(\d+)", status)[0]) // KIB_PER_MIB


def read_metric_records(run_directory: Path) -> list[dict[str, Any]]:
    """Returns the complete lines of the metrics file in `run_directory`, which training may still be writing."""
    metrics_path = run_directory / METRICS_FILE
    if not metrics_path.exists():
        return []
    return [json.loads(line) for line in metrics_path.read_text().splitlines(keepends=True) if line.endswith("\n")]


def compute_median_rate(rounds: Sequence[Measurements]) -> float:
    """Returns the median `rate` of `rounds`."""
    return statistics.median(measurements["rate"] for measurements in rounds)


def format_summary(label: str, job: str, rounds: Sequence[Measurements]) -> str:
    """Returns one line with the median rates and the largest memory peaks of `rounds`.

    Args:
        label: The name that the line begins with.
        job: The job that was timed, which determines the unit.
        rounds: The measurements of each round. The compilation time is the first round's: the others use its cache.

    Returns:
        The line, without a newline.
    """
    unit = "replies/s" if job == "search" else "tokens/s"
    rate_format = ",.1f" if job == "search" else ",.0f"
    phrases = [f"{label:<22}{compute_median_rate(rounds):>11{rate_format}} {unit}"]
    if len(rounds) > 1:
        rates = [measurements["rate"] for measurements in rounds]
        phrases.append(f"range {min(rates):{rate_format}} to {max(rates):{rate_format}}")
    phrases.append(f"compilation and warm-up {rounds[0]['compile']:.0f} s")
    for name, field in _SUMMARY_FIELDS.items():
        if name in rounds[0]:
            value = field.aggregate([measurements[name] for measurements in rounds])
            phrases.append(field.template.format(field.scale * value))
    return ", ".join(phrases)
