"""The cache directory, which holds only files that can be rebuilt."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from emojax.errors import UserError


def get_cache_directory() -> Path:
    """Returns `$EMOJAX_CACHE` if it is set, and otherwise emojax's directory in the user's cache."""
    return Path(os.environ.get("EMOJAX_CACHE") or platformdirs.user_cache_dir("emojax"))


@contextlib.contextmanager
def open_corpus_cache() -> Iterator[Path]:
    """Creates and yields the directory of prepared corpora. An `OSError` in the block becomes a `UserError`."""
    corpora_directory = get_cache_directory() / "corpora"
    try:
        corpora_directory.mkdir(parents=True, exist_ok=True)
        yield corpora_directory
    except OSError as error:
        raise UserError(
            f"cannot write to {corpora_directory}: {error.strerror}; set EMOJAX_CACHE to another directory"
        ) from None
