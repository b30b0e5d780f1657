"""Checks that must pass before the first training step. Each raises `UserError`."""

import json
import zlib

import numpy as np

from emojax.data.corpus import Corpus
from emojax.data.drop_reasons import format_dropped_counts
from emojax.errors import UserError
from emojax.runs.migrations import has_lexicon_changed
from emojax.runs.run_directory import RUN_FILE, RunDirectory
from emojax.runs.settings import PATH_SETTINGS, Settings
from emojax.runtime.distributed import all_gather_integers

MIN_DIALOGUE_COUNT = 3
"""One dialogue for each split."""
MIN_KEYWORD_EXAMPLE_COUNT = 50
"""The minimum number of training replies with both keywords, for a run that uses keywords."""

_DISPLAYED_DIGEST_LENGTH = 8


def validate_corpus_size(corpus: Corpus, settings: Settings) -> None:
    """Checks that `corpus` has enough examples to train and validate a run with `settings`."""
    split_summaries = corpus.summary["splits"]
    dialogue_count = sum(split_summary["dialogues"] for split_summary in split_summaries.values())
    if dialogue_count < MIN_DIALOGUE_COUNT:
        raise UserError(
            f"{settings.data} has {dialogue_count} usable dialogues, but training requires {MIN_DIALOGUE_COUNT};"
            f" dropped {format_dropped_counts(corpus.summary['left_out'])}"
        )
    if settings.keywords and len(corpus.train) < MIN_KEYWORD_EXAMPLE_COUNT:
        raise UserError(
            f"{settings.data} has {len(corpus.train)} training replies with both an emotion and a topic keyword, but"
            f" training requires {MIN_KEYWORD_EXAMPLE_COUNT};"
            f" dropped {format_dropped_counts(split_summaries['train']['left_out'])}."
            " Use a `lexicon` with more of the data's emotion words, a larger `dictionary_words` or more data,"
            " or `model`=me_vrpg, which needs no keywords"
        )
    for split in ("train", "valid"):
        split_summary = split_summaries[split]
        if split_summary["examples"]:
            continue
        if split_summary["dialogues"]:
            reason = f"dropped {format_dropped_counts(split_summary['left_out'])}"
        else:
            reason = "there are too few distinct dialogues"
        raise UserError(f"{settings.data} has no usable {split} example; {reason}")


def validate_resumption(saved_run: RunDirectory, corpus: Corpus, step_count: int) -> None:
    """Checks that `saved_run` was trained on `corpus`, and that `step_count` does not shorten its schedule."""
    remedy = "or start a new run with another `workdir`"
    if has_lexicon_changed(saved_run.data.lexicon_digest, corpus.lexicon_digest):
        raise UserError(
            f"cannot resume {saved_run.path}: the content of `lexicon` has changed since the run started."
            f" Restore the original lexicon, {remedy}"
        )
    if corpus.fingerprint != saved_run.data.fingerprint:
        actual = corpus.fingerprint[:_DISPLAYED_DIGEST_LENGTH]
        expected = saved_run.data.fingerprint[:_DISPLAYED_DIGEST_LENGTH]
        raise UserError(
            f"cannot resume {saved_run.path}: the fingerprint of `data` is {actual}, expected {expected} ({RUN_FILE})."
            f" Restore the original data of {saved_run.settings.data}, {remedy}"
        )
    if step_count < saved_run.schedule.step_count:
        raise UserError(
            f"{saved_run.path} was planned for {saved_run.schedule.step_count} steps, so it cannot end after"
            f" {step_count}. Pause it with `stop_after`, {remedy}"
        )


def validate_host_consistency(run: RunDirectory, start_step: int, stop_after: int | None, has_callback: bool) -> None:
    """Checks that all hosts would run the same steps. Otherwise they would hang, or silently train different models.

    Args:
        run: This host's settings and corpus metadata. Paths may differ between hosts.
        start_step: The step of the checkpoint that this host has restored, or 0.
        stop_after: This host's `stop_after`.
        has_callback: Whether this host has a callback, whose results the hosts exchange.
    """
    settings = {name: value for name, value in run.settings.to_json().items() if name not in PATH_SETTINGS}
    local_values = {
        "settings": [settings, stop_after, has_callback],
        "source code of `model`": run.source_digest,
        "data": run.data.fingerprint,
        "checkpoints in `workdir`": start_step,
    }
    digests = all_gather_integers([_hash_to_int32(value) for value in local_values.values()])
    for description, host_digests in zip(local_values, digests.T, strict=True):
        differing_hosts = np.flatnonzero(host_digests != host_digests[0])
        if len(differing_hosts):
            raise UserError(
                f"host {differing_hosts[0]} and the primary host have different {description};"
                " they must be identical on all hosts"
            )


def _hash_to_int32(value: object) -> int:
    return zlib.crc32(json.dumps(value).encode()) >> 1  # the CRC is unsigned, so it needs one bit too many
