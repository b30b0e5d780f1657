"""GoEmotions (Demszky et al., 2020; CC BY 4.0), with its 28 emotions grouped into those of ME-VRPG and E-SCBA."""

import hashlib
import http.client
import logging
import urllib.request
from pathlib import Path

from emojax.errors import UserError
from emojax.io.atomic_write import write_atomically
from emojax.io.cache import get_cache_directory
from emojax.io.input_files import InputFile

log = logging.getLogger(__name__)

DATA_URL = "https://raw.githubusercontent.com/google-research/google-research/master/goemotions/data"
CHECKSUMS_BY_FILE_NAME = {
    "train.tsv": "1c254a142be5c00e80d819b9ae1bbd36d94b2eeb8f4b1271846508d57e57d9c5",
    "test.tsv": "0587b2dd8b27b97352adbfc3fb083d46005c8946657fdc2b1ca8b1cc7f1f8be4",
}
"""The SHA-256 digests of the official files that a judge requires."""
DOWNLOAD_TIMEOUT_SECONDS = 60

EMOTION_NAMES_FILE = "emotions.txt"
"""The file of the corpus that lists its emotions, in the order of their ids."""
EMOTION_GROUPS = {
    "anger": ("anger", "annoyance"),
    "disgust": ("disgust",),  # with "disapproval", a model that is conditioned on disgust would merely disagree
    "fear": ("fear", "nervousness"),
    "happy": ("joy", "amusement", "excitement", "gratitude", "optimism", "pride", "relief"),
    "like": ("admiration", "love"),
    "sad": ("sadness", "disappointment", "embarrassment", "grief", "remorse"),
    "surprise": ("surprise",),
    "other": ("neutral", "approval", "caring", "confusion", "curiosity", "desire", "disapproval", "realization"),
}
"""The emotions of GoEmotions that each of emojax's labels covers."""

_GROUPS_BY_EMOTION = {emotion: group for group, emotions in EMOTION_GROUPS.items() for emotion in emotions}


def download_goemotions() -> Path:
    """Returns a directory in the cache for `read_goemotions`, after downloading any split that it lacks.

    Raises:
        UserError: If a download fails, or has the wrong checksum.
    """
    directory = get_cache_directory() / "goemotions"
    for file_name, checksum in CHECKSUMS_BY_FILE_NAME.items():
        if not (directory / file_name).exists():
            write_atomically(directory / file_name, _fetch_verified_content(f"{DATA_URL}/{file_name}", checksum))
    # The corpus numbers its emotions alphabetically, with "neutral" last.
    emotions = [*sorted(_GROUPS_BY_EMOTION.keys() - {"neutral"}), "neutral"]
    write_atomically(directory / EMOTION_NAMES_FILE, "\n".join(emotions).encode())
    return directory


def read_goemotions(directory: Path, split: str) -> list[tuple[str, str]]:
    """Reads the texts of one split that have an unambiguous label.

    Args:
        directory: The corpus's data directory.
        split: "train", "dev" or "test".

    Returns:
        Each text with its key of `EMOTION_GROUPS`. "other" applies only if no other group does, and a text with
        emotions from two other groups is dropped.

    Raises:
        UserError: If a file is missing or has an invalid line.
    """
    emotion_lines = InputFile.from_path(directory / EMOTION_NAMES_FILE).read_numbered_lines()
    groups_by_id = {str(index): _GROUPS_BY_EMOTION.get(emotion) for index, (_, emotion) in enumerate(emotion_lines)}
    split_path = min(directory.glob(f"{split}.tsv*"), default=None)  # the file may be compressed
    if split_path is None:
        raise UserError(f"{directory} has GoEmotions' {EMOTION_NAMES_FILE}, but no {split}.tsv")

    labeled_texts = []
    for line_number, line in InputFile.from_path(split_path).read_numbered_lines():
        text, *other_cells = line.split("\t")
        emotion_ids = other_cells[0] if other_cells else ""
        groups = {groups_by_id.get(emotion_id.strip()) for emotion_id in emotion_ids.split(",")}
        if None in groups:
            raise UserError(f"{split_path}, line {line_number}: expected a text, a tab, and GoEmotions' emotion ids")
        if len(groups) > 1:
            groups.discard("other")
        if len(groups) == 1:
            labeled_texts.append((text, str(groups.pop())))
    return labeled_texts


def _fetch_verified_content(url: str, checksum: str) -> bytes:
    log.info("Downloading %s", url)
    hint = "to use another copy of GoEmotions, set `data` to its directory"
    try:
        with urllib.request.urlopen(url, timeout=DOWNLOAD_TIMEOUT_SECONDS) as response:
            content: bytes = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise UserError(f"cannot download {url}: {error}", hint=hint) from None
    if hashlib.sha256(content).hexdigest() != checksum:
        raise UserError(f"{url} is not the official file: its SHA-256 digest differs", hint=hint)
    return content
