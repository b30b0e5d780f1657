"""Detection of a text file's encoding from its first bytes."""

import logging
from collections.abc import Sequence
from typing import IO

import chardet

from emojax.errors import UserError

log = logging.getLogger(__name__)

SAMPLE_SIZE = 4 * 2**20
"""The number of leading bytes from which the encoding is detected."""
MIN_CONFIDENCE = 0.02
"""The lowest confidence that is accepted. chardet's is a similarity, near 0.1 for correctly detected Latin scripts."""
TIE_MARGIN = 0.01
"""An encoding ties with the best one if their confidences differ by at most this."""
TIE_BREAK_ENCODING = "cp1252"
"""The encoding that wins a tie. Many code pages tie on English text with a few accents or curly quotes."""

_ERAS = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO | chardet.EncodingEra.LEGACY_MAC
_EXCLUDED_ENCODINGS = tuple(f"iso8859-{part}" for part in (1, 3, 4, 10, 13, 14, 15, 16))
"""Subsets and rare relatives of the Windows code pages, which chardet would confuse with them."""
_LEGACY_ENCODINGS = (
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp1252",
    "cp1251",
    "gb18030",
)
"""The candidates of reader version 1, whose runs resume only if their files decode to the same text."""


def detect_encoding(file: IO[bytes], file_name: str, is_legacy_detection: bool = False) -> str:
    """Detects the encoding of a file, and logs a warning if it is not a Unicode encoding.

    Args:
        file: The open file, of which `SAMPLE_SIZE` bytes are read.
        file_name: The file's name in messages.
        is_legacy_detection: Whether to accept the best of reader version 1's candidates, however uncertain it is.

    Returns:
        The name of a Python codec. It is "utf-8" if the sample is ASCII or is not text.

    Raises:
        UserError: If the encoding is uncertain, or the file mixes UTF-8 with another encoding.
    """
    sample = file.read(SAMPLE_SIZE)
    candidates = chardet.detect_all(
        sample,
        ignore_threshold=True,
        max_bytes=SAMPLE_SIZE,
        encoding_era=chardet.EncodingEra.ALL if is_legacy_detection else _ERAS,
        include_encodings=_LEGACY_ENCODINGS if is_legacy_detection else None,
        exclude_encodings=None if is_legacy_detection else _EXCLUDED_ENCODINGS,
        compat_names=False,
    )
    encoding = candidates[0]["encoding"]
    if encoding is None or encoding == "ascii":
        return "utf-8"
    if not encoding.startswith("utf"):
        if not is_legacy_detection:
            _reject_corrupt_utf8(sample, file_name)
            encoding = _select_encoding(sample, candidates, file_name)
        log.warning("%s is not UTF-8, and is decoded as %s", file_name, encoding)
    return encoding


def _reject_corrupt_utf8(sample: bytes, file_name: str) -> None:
    """Raises `UserError` if `sample` has at least as many multibyte UTF-8 characters as invalid bytes.

    chardet rules out UTF-8 at the first invalid byte, and may then be confident of a single-byte encoding.
    """
    text = sample.decode(errors="ignore")
    invalid_byte_count = len(sample) - len(text.encode())
    multibyte_character_count = len(text) - len(text.encode("ascii", errors="ignore"))
    if 0 < invalid_byte_count <= multibyte_character_count:
        raise UserError(f"{file_name} is mostly UTF-8, but contains invalid bytes; save it again as UTF-8")


def _select_encoding(sample: bytes, candidates: Sequence[chardet.DetectionDict], file_name: str) -> str:
    """Returns the best of the ranked `candidates`. Raises `UserError` for a low confidence or an unresolved tie."""
    best_confidence = candidates[0]["confidence"]
    tied_encodings = [
        candidate["encoding"]
        for candidate in candidates
        if candidate["encoding"] and candidate["confidence"] >= best_confidence - TIE_MARGIN
    ]
    if best_confidence >= MIN_CONFIDENCE:
        if TIE_BREAK_ENCODING in tied_encodings:
            return TIE_BREAK_ENCODING
        if len({sample.decode(encoding, errors="replace") for encoding in tied_encodings}) == 1:
            return tied_encodings[0]
    raise UserError(
        f"{file_name} is not UTF-8, and its encoding cannot be detected reliably; save it as UTF-8",
        hint="alternatively, name its encoding with `encoding`",
    )
