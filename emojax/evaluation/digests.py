"""The short content digests in saved signatures and rating sheets.

Saved scores are comparable only if their digests are equal, so the results of these functions must never change.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from emojax.io.input_files import hash_files

DIGEST_LENGTH = 12


def compute_json_digest(content: object) -> str:
    """Returns the truncated SHA-256 hash of `content` serialized as JSON."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:DIGEST_LENGTH]


def compute_file_digest(paths: Iterable[Path]) -> str:
    """Returns the truncated hash of the files at `paths`."""
    return hash_files(paths)[:DIGEST_LENGTH]
