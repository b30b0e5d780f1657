"""Times one round of emojax in a separate process.

`python -m bench.worker CASE` takes a `BenchmarkCase` as JSON, and prints its measurements as JSON.
"""

import contextlib
import itertools
import json
import statistics
import sys
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path
from unittest import mock

import jax
from pytorch_baseline import workload

from bench.case import BEAM_SIZE, SEARCH_LENGTH, BenchmarkCase
from bench.flop_count import count_matmul_flops, measure_peak_matmul_rate
from bench.instrumented_trainer import WINDOW_STEP_COUNT, make_instrumented_trainer
from bench.measurements import Measurements, get_peak_host_mib, read_metric_records
from bench.trials import wait_for_exclusive_access
from emojax.data.buckets import Bucket, BucketBatchSampler, build_buckets
from emojax.data.examples import Examples
from emojax.evaluation.likelihood import MAX_BUCKET_COUNT, MIN_BUCKET_SIZE, estimate_likelihood
from emojax.inference.responder import Responder
from emojax.models.table import MODELS
from emojax.ops.array_types import ceil_divide
from emojax.runs.loaded_model import LoadedModel
from emojax.runtime.allocator import release_freed_memory
from emojax.runtime.precision import resolve_compute_dtype
from emojax.runtime.process import tune_process
from emojax.runtime.sharding import make_mesh, replicate_tree
from emojax.training import run_setup
from emojax.training.run_setup import initialize_params, plan_run, train
from emojax.training.settings_resolution import resolve_settings

UNREACHABLE_STEP = 10**9
BYTES_PER_MIB = 2**20


def measure_training(case: BenchmarkCase) -> Measurements:
    """Times `python -m emojax.train` for `case`, with its input pipeline and logging.

    Each round resumes the previous round's run, so it trains on new batches.
    """
    run_directory = Path(case.run_directory)
    overrides = case.overrides | {
        "precision": case.precision,
        "pretrain_steps": 0,
        "log_every": WINDOW_STEP_COUNT,
        "valid_every": UNREACHABLE_STEP,
    }
    window_count = ceil_divide(case.batch_count, WINDOW_STEP_COUNT)
    measurements: Measurements = {}
    with mock.patch.object(run_setup, "Trainer", make_instrumented_trainer(case, measurements)):
        train(run_directory, overrides, WINDOW_STEP_COUNT * (1 + window_count))

    records = read_metric_records(run_directory)[-1 - window_count :]
    token_counts = [record["tokens"] - previous["tokens"] for previous, record in itertools.pairwise(records)]
    rate = statistics.harmonic_mean([record["tokens_per_second"] for record in records[1:]], token_counts)
    settings = case.settings
    examples = case.load_corpus().train
    sampler = BucketBatchSampler(examples, settings.batch_size, settings.buckets, settings.balance, settings.seed)
    return measurements | {
        "rate": rate,
        "step_seconds": sum(token_counts) / rate / (WINDOW_STEP_COUNT * window_count),
        "padding": _compute_padding_fraction(examples, sampler.buckets),
    }


def measure_scoring(case: BenchmarkCase) -> Measurements:
    """Times the perplexity of `python -m emojax.evaluate` for `case`, with one sample of the latent variables."""
    model = _initialize_model(case)
    examples = case.load_corpus().valid
    sample_count = 1
    seed = 0

    def score_examples() -> None:
        estimate_likelihood(model, examples, sample_count, case.settings.batch_size, seed)

    measurements = _time_second_call(case, score_examples, (examples.reply_length + 1).sum())
    return measurements | {
        "padding": _compute_padding_fraction(examples, build_buckets(examples, MAX_BUCKET_COUNT, MIN_BUCKET_SIZE))
    }


def measure_search(case: BenchmarkCase) -> Measurements:
    """Times `Responder.respond_all` for `case`, from text to text."""
    responder = Responder(_initialize_model(case))
    batch_size = case.settings.batch_size
    dialogues = workload.generate_dialogues(batch_size * case.batch_count, case.seed + 1)
    contexts = [[workload.format_words(turn) for turn in dialogue.turns] for dialogue in dialogues]

    def generate_replies() -> None:
        emotions = itertools.cycle(responder.emotions)
        requests = [responder.request(context, emotion) for context, emotion in zip(contexts, emotions, strict=False)]
        replies = responder.respond_all(
            requests,
            style="paper",
            batch_size=batch_size,
            beam_size=BEAM_SIZE,
            min_length=SEARCH_LENGTH,
            max_length=SEARCH_LENGTH,
        )
        assert [len(reply.tokens) for reply in replies] == [SEARCH_LENGTH] * len(contexts)

    measurements = _time_second_call(case, generate_replies, len(contexts))
    return measurements | {"latency": batch_size / measurements["rate"]}


JOBS = {"train": measure_training, "loop": measure_training, "score": measure_scoring, "search": measure_search}


def _initialize_model(case: BenchmarkCase) -> LoadedModel:
    """Returns an untrained model. With a fixed reply length, speed does not depend on the weights."""
    setup = plan_run(Path(case.run_directory), resolve_settings(case.overrides | {"precision": case.precision}))
    mesh = make_mesh(all_devices=False)
    params = replicate_tree(initialize_params(setup), mesh)
    release_freed_memory()
    return LoadedModel(setup.run, setup.family, params, setup.steps, str(resolve_compute_dtype(case.precision)), mesh)


def _time_second_call(case: BenchmarkCase, function: Callable[[], None], item_count: float) -> Measurements:
    """Calls `function` twice, and returns the second call's rate. The first call's extra time counts as compilation."""
    first_seconds = timeit.timeit(function, "gc.enable()", number=1)
    if case.is_trial:
        wait_for_exclusive_access()
    second_seconds = timeit.timeit(function, "gc.enable()", number=1)
    return {"rate": item_count / second_seconds, "compile": max(0, first_seconds - second_seconds)}


def _compute_padding_fraction(examples: Examples, buckets: Sequence[Bucket]) -> float:
    """Returns the fraction of context and reply positions that are padding."""
    token_count = (examples.context_length + examples.reply_length + 1).sum()
    position_count = sum(sum(bucket.shape) * len(bucket.example_indices) for bucket in buckets)
    return 1 - token_count / position_count


def _has_flop_count(case: BenchmarkCase) -> bool:
    """Returns whether `count_matmul_flops` applies: it knows only the layers of ME-VRPG and of its ablations."""
    model = MODELS.get(case.settings.model)
    return model is not None and not model.fixed and case.job != "loop"


def _measure_matmul_utilization(case: BenchmarkCase, rate: float) -> Measurements:
    # CPU devices share the same cores, and only training uses more than one device.
    device_count = jax.device_count() if case.job == "train" and jax.default_backend() != "cpu" else 1
    peak_rate = measure_peak_matmul_rate(resolve_compute_dtype(case.precision)) * device_count
    return {"peak_matmul_rate": peak_rate, "matmul_utilization": rate * count_matmul_flops(case) / peak_rate}


def main() -> None:
    """Times the case that is the first command-line argument."""
    case = BenchmarkCase(**json.loads(sys.argv[1]))
    tune_process()
    with contextlib.redirect_stdout(sys.stderr):
        measurements = JOBS[case.job](case)
    measurements["peak_host_mib"] = get_peak_host_mib()
    if memory_stats := jax.devices()[0].memory_stats():
        measurements["peak_device_mib"] = memory_stats["peak_bytes_in_use"] // BYTES_PER_MIB
    if _has_flop_count(case) and not case.is_trial:
        measurements |= _measure_matmul_utilization(case, measurements["rate"])
    print(json.dumps({name: float(value) for name, value in measurements.items()}), flush=True)


if __name__ == "__main__":
    main()
