"""Reads runs of formats 1 to 3. Resuming such a run rewrites its files in the current format."""

from collections.abc import Mapping
from typing import Any

FORMAT_1 = 1
FORMAT_2 = 2
FORMAT_3 = 3

_FORMAT_1_SETTINGS = {
    "columns": "emotion=emotion,speaker=speaker",
    "tidy": False,
    "reply_role": "all",
    "tokenizer": "spaces",
    "keep_overlap": True,
    "sampled_softmax": None,
}
"""Settings that format 1 does not store, with the values that reproduce its preprocessing and training."""


def migrate_format_1_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `settings`, the content of a format 1 settings.json, in format 2."""
    return {**_FORMAT_1_SETTINGS, **settings}


def migrate_format_2_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `settings`, the content of a format 2 settings.json, with the reader version that its run used."""
    return {"reader_version": 1, **settings}


def migrate_format_3_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `settings`, the content of a format 3 settings.json, with the network and training that its run used."""
    return {"tie_embeddings": False, "weight_decay": 0.0, "pretrain_share": 0.5, **settings}


def migrate_format_1_corpus_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `metadata`, the `data` object of a format 1 run.json, in the current format."""
    migrated = dict(metadata)
    migrated["labelled_by"] = "model" if migrated.pop("model_labelled") else "data"
    migrated["lexicon"] = None
    return migrated


def has_lexicon_changed(saved_digest: str | None, current_digest: str | None) -> bool:
    """Returns whether `current_digest` differs from `saved_digest`. Format 1 saved none, so any lexicon matches."""
    return saved_digest is not None and saved_digest != current_digest
