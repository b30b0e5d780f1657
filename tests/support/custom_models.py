"""Writes the modules of custom models, and imports them as a new process would."""

import importlib
import sys

from tests.support.paths import REPOSITORY_ROOT

MODEL_NAME = "variant:MODEL"
EXAMPLE_SOURCE = (REPOSITORY_ROOT / "examples" / "own_model.py").read_text()
"""A model with the settings `history_size`, which shapes parameters, and `coverage_weight`, which does not."""


def write_module(path, source):
    """Writes `source` to `path`, and discards any imported module with that file's name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source)
    sys.modules.pop(path.stem, None)
    importlib.invalidate_caches()
