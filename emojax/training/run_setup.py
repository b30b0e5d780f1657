"""The entry point of training: sets up a new run, or restores the one in the run directory, and runs the loop."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from emojax.data.buckets import BucketBatchSampler
from emojax.data.config import DataConfig
from emojax.data.corpus import Corpus, FrozenPreprocessing
from emojax.data.corpus_cache import load_corpus
from emojax.data.data_source import resolve_config_paths
from emojax.data.summary import format_summary_lines
from emojax.errors import UserError
from emojax.io.paths import parse_run_path
from emojax.io.storage import path_exists
from emojax.models.family import Family, HasBackbone, TrainingData, select_trainable_params
from emojax.ops.array_types import PyTree
from emojax.runs.checkpoints import CheckpointStore
from emojax.runs.corpus_statistics import CorpusStatistics
from emojax.runs.loaded_model import LoadedModel, build_family, compute_abstract_params
from emojax.runs.run_directory import (
    RUN_FILE,
    STATISTICS_FILE,
    CorpusMetadata,
    RunDirectory,
    lock_run_directory,
    read_saved_settings,
    save_initial_settings,
)
from emojax.runs.schedule import Schedule, compute_step_count
from emojax.runs.settings import Settings
from emojax.runs.training_progress import TrainingProgress
from emojax.runtime.distributed import is_multi_host, is_primary_host, run_on_primary_host_first
from emojax.runtime.precision import resolve_compute_dtype
from emojax.runtime.sharding import make_mesh, replicate_tree
from emojax.text.backbone.files import add_backbone_to_errors, read_backbone_tensors
from emojax.text.vocabulary import Vocabulary
from emojax.text.word_vectors import WordVectors, read_word_vectors
from emojax.tracking.tracker import import_tracker_class
from emojax.training.input_pipeline import InputPipeline
from emojax.training.loop import Callback, Trainer
from emojax.training.memory import format_parameter_count, translate_out_of_memory_errors
from emojax.training.metric_writer import open_training_tracker
from emojax.training.optimizer import make_optimizer
from emojax.training.settings_resolution import (
    ResolvedSettings,
    get_default_workdir,
    resolve_restarted_settings,
    resolve_settings,
)
from emojax.training.setup_checks import validate_corpus_size, validate_host_consistency, validate_resumption
from emojax.training.step import TrainState
from emojax.training.warm_start import transfer_params

log = logging.getLogger(__name__)

_SHORT_REPLY_QUANTILE = 0.25


class TrainingResult(NamedTuple):
    """The result of `train`."""

    run: RunDirectory  # the run's path and its resolved settings
    is_finished: bool  # False if `stop_after` or the callback has paused the run
    sample_context: list[list[str]]  # the tokenized turns of one validation context


class TrainingSetup(NamedTuple):
    """Everything that training needs except the parameters.

    Attributes:
        run: The content of the run directory's JSON files, which may not be written yet.
        family: The model.
        corpus: The training and validation examples.
        sampler: The order of the training examples.
        steps: The last step to train. It exceeds `run.schedule.step_count` if the run has been extended.
        vectors: The pretrained word vectors that initialize a new run, if any.
        is_resumed: Whether the run directory has a checkpoint to resume from.
    """

    run: RunDirectory
    family: Family
    corpus: Corpus
    sampler: BucketBatchSampler
    steps: int
    vectors: WordVectors | None
    is_resumed: bool


def train(
    workdir: Path | None,
    overrides: Mapping[str, Any],
    stop_after: int | None = None,
    profile: bool = False,
    callback: Callback | None = None,
) -> TrainingResult:
    """Trains a new run, or resumes the one in `workdir` from its latest checkpoint. Every host must call it.

    Args:
        workdir: The run directory, or None for runs/MODEL.
        overrides: The fields of `Settings` to set.
        stop_after: The number of further steps after which to save and pause, or None to train to the end.
        profile: Whether to write a profiler trace of the first steps.
        callback: Receives each record of metrics.jsonl, and returns true to save and pause.

    Returns:
        The run, and whether it has finished.

    Raises:
        UserError: If the settings or the data are invalid, training diverges or is out of memory, or a checkpoint
            cannot be saved. Invalid settings are rejected before `workdir` is created.
        TrainingInterruptedError: After SIGTERM or SIGINT, once the current step is saved.
    """
    if stop_after is not None and (type(stop_after) is not int or stop_after < 1):
        raise UserError(f"`stop_after` must be at least 1, and an integer, not {stop_after!r}")
    workdir = workdir or get_default_workdir(overrides)
    with contextlib.ExitStack() as resources:
        with run_on_primary_host_first():
            resolved = resolve_run_settings(workdir, overrides)
            if is_primary_host():
                if resolved.settings.tracker:
                    import_tracker_class(resolved.settings.tracker)  # fails before the corpus is prepared
                resources.enter_context(lock_run_directory(workdir))
            checkpoints = resources.enter_context(CheckpointStore(workdir, writable=is_primary_host()))
            with _save_settings_on_primary_host(workdir, resolved.settings):
                setup = plan_run(workdir, resolved)
                progress, state = _restore_or_initialize_state(setup, checkpoints)
            if is_primary_host():
                _write_run_files(setup)
            tracker = resources.enter_context(open_training_tracker(setup.run, progress.step))
        validate_host_consistency(setup.run, progress.step, stop_after, has_callback=callback is not None)
        trainer = _build_trainer(setup, checkpoints, progress, state)
        del state  # the trainer has its own copy on the devices
        with translate_out_of_memory_errors(setup.run.settings):
            is_finished = trainer.train(setup.steps, stop_after, profile, callback, tracker)
    return TrainingResult(setup.run, is_finished, setup.corpus.sample_context)


def plan_run(workdir: Path, resolved: ResolvedSettings) -> TrainingSetup:
    """Loads the corpus and any word vectors, and builds the model and the schedule. It writes nothing in `workdir`.

    Args:
        workdir: The run directory.
        resolved: From `resolve_settings`.

    Returns:
        The setup. In its settings, paths are absolute and `word_size` matches the word vectors.
    """
    resumed_run = resolved.resumed_run
    corpus = _load_training_corpus(resolved.settings, resumed_run)
    settings = resolve_config_paths(resolved.settings)
    vectors = None
    if settings.vectors and not resumed_run:
        vectors = _load_word_vectors(Path(settings.vectors), corpus.vocabulary, resolved)
        settings = dataclasses.replace(settings, word_size=vectors.values.shape[1])

    family = build_family(settings, corpus.vocabulary, len(corpus.emotions), settings.precision)
    sampler = BucketBatchSampler(corpus.train, settings.batch_size, settings.buckets, settings.balance, settings.seed)
    step_count = compute_step_count(settings, sampler.steps_per_epoch)
    if resumed_run:
        validate_resumption(resumed_run, corpus, step_count)
        schedule = resumed_run.schedule
    else:
        schedule = Schedule.from_config(settings, family.phases, sampler.steps_per_epoch)
    metadata = _build_corpus_metadata(corpus)
    run = RunDirectory(workdir, settings, corpus.vocabulary, metadata, schedule, source_digest=resolved.source_digest)
    return TrainingSetup(run, family, corpus, sampler, step_count, vectors, is_resumed=resumed_run is not None)


def initialize_params(setup: TrainingSetup) -> PyTree:
    """Returns the initial parameters of the new run that `setup` describes.

    They are random, then overwritten in turn by the word vectors, the parameters of `init_from` or else of the
    backbone, and the tables that the model fits to the training data.
    """
    settings = setup.run.settings
    family = setup.family
    corpus = setup.corpus
    data = TrainingData(corpus.train, corpus.vocabulary, list(corpus.emotions), settings.seed)
    params = jax.jit(family.init)(jax.random.key(settings.seed))
    if setup.vectors:
        params = jax.jit(family.with_vectors)(params, setup.vectors.values, setup.vectors.has_vector_mask)
    if settings.init_from:
        source_model = LoadedModel.load(parse_run_path(settings.init_from), "float32", settings.model)
        params = transfer_params(source_model, setup.run, params)
    elif settings.backbone and isinstance(family, HasBackbone):
        tensors = read_backbone_tensors(settings.backbone)
        with add_backbone_to_errors(settings.backbone):
            params = family.with_backbone(params, tensors, data)
    return family.with_data(params, data)


def resolve_run_settings(workdir: Path, overrides: Mapping[str, Any]) -> ResolvedSettings:
    """Returns the settings that resume the run in `workdir`, restart it if it has no checkpoint, or start a new one."""
    if path_exists(workdir / RUN_FILE) and CheckpointStore(workdir).list_steps():
        return resolve_settings(overrides, RunDirectory.read(workdir))
    if saved_settings := read_saved_settings(workdir):
        return resolve_restarted_settings(overrides, saved_settings, workdir)
    return resolve_settings(overrides)


def format_devices() -> str:
    """Returns the number and the type of the devices that training uses, with the number of hosts if it exceeds 1."""
    description = f"{jax.device_count()} {jax.devices()[0].device_kind}"
    return f"{description}, on {jax.process_count()} hosts" if is_multi_host() else description


def _save_settings_on_primary_host(workdir: Path, settings: Settings) -> contextlib.AbstractContextManager[None]:
    if not is_primary_host():
        return contextlib.nullcontext()
    return save_initial_settings(workdir, resolve_config_paths(settings))


def _load_training_corpus(settings: Settings, resumed_run: RunDirectory | None) -> Corpus:
    preprocessing = None
    if resumed_run:
        preprocessing = FrozenPreprocessing(resumed_run.vocabulary, resumed_run.data.label_source)
    elif settings.init_from:
        source_run = RunDirectory.read(parse_run_path(settings.init_from))
        preprocessing = FrozenPreprocessing.for_fine_tuning(source_run.vocabulary)
    corpus = load_corpus(settings.extract_config(DataConfig), preprocessing)
    for line in format_summary_lines(corpus.summary):
        log.info(line)
    validate_corpus_size(corpus, settings)
    return corpus


def _load_word_vectors(path: Path, vocabulary: Vocabulary, resolved: ResolvedSettings) -> WordVectors:
    word_size = resolved.settings.word_size
    vectors = read_word_vectors(path, vocabulary, word_size)
    if resolved.is_word_size_explicit and word_size != vectors.values.shape[1]:
        raise UserError(
            f"`word_size` is {word_size}, but {vectors.description}; omit `word_size` to use the vectors' dimension"
        )
    log.info("Vectors: %s. The word embeddings have the same dimension", vectors.description)
    return vectors


def _build_corpus_metadata(corpus: Corpus) -> CorpusMetadata:
    return CorpusMetadata(
        emotions=corpus.emotions,
        label_source=corpus.label_source,
        short_reply_length=int(np.quantile(corpus.train.reply_length, _SHORT_REPLY_QUANTILE)),
        fingerprint=corpus.fingerprint,
        data_digest=corpus.data_digest,
        lexicon_digest=corpus.lexicon_digest,
    )


def _restore_or_initialize_state(
    setup: TrainingSetup, checkpoints: CheckpointStore
) -> tuple[TrainingProgress, TrainState]:
    # The settings are resolved before the directory is locked, so another trainer can have saved in between.
    if bool(checkpoints.list_steps()) != setup.is_resumed:
        raise UserError(f"another process has just changed the checkpoints in {setup.run.path}; run the command again")
    if not setup.is_resumed:
        return TrainingProgress(), TrainState(initialize_params(setup), optimizer=None)
    abstract_params = compute_abstract_params(setup.family)
    settings = setup.run.settings
    optimizer = make_optimizer(settings.clip_norm, settings.weight_decay)
    abstract_optimizer_state = jax.eval_shape(optimizer.init, select_trainable_params(abstract_params))
    checkpoint = checkpoints.restore_latest(abstract_params, abstract_optimizer_state)
    return checkpoint.progress, TrainState(checkpoint.params, checkpoint.optimizer_state)


def _write_run_files(setup: TrainingSetup) -> None:
    run = setup.run
    corpus = setup.corpus
    run.write()
    if not setup.is_resumed or not path_exists(run.path / STATISTICS_FILE):
        run.write_statistics(CorpusStatistics.from_examples(corpus.train, corpus.vocabulary, len(corpus.emotions)))


def _build_trainer(
    setup: TrainingSetup, checkpoints: CheckpointStore, progress: TrainingProgress, state: TrainState
) -> Trainer:
    """Logs what is about to be trained, and returns a trainer with `state` replicated on all devices."""
    run = setup.run
    mesh = make_mesh()
    if setup.is_resumed:
        log.info("Resuming %s after step %s of %s", run.path, f"{progress.step:,}", f"{setup.steps:,}")
    compute_dtype = resolve_compute_dtype(run.settings.precision)
    log.info("Training %s in %s, in %s, on devices: %s", run.settings.model, run.path, compute_dtype, format_devices())
    log.info("Parameters: %s", format_parameter_count(state.params))
    input_pipeline = InputPipeline(run, setup.family, setup.corpus, setup.sampler, mesh)
    return Trainer(run, setup.family, input_pipeline, mesh, checkpoints, progress, replicate_tree(state, mesh))
