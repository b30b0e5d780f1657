"""A user's input files: plain or compressed files, members of an archive, and pipes. No archive is extracted."""

import contextlib
import dataclasses
import functools
import hashlib
import io
import itertools
import json
import lzma
import os
import shutil
import sys
import tarfile
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any, Self

from emojax.errors import UserError
from emojax.io.archives import DECOMPRESSORS, ArchiveFormat, list_member_names, open_decompressed, open_member
from emojax.io.text_encoding import detect_encoding

MAX_LINE_LENGTH = 16 * 2**20
"""The limit on the characters in one line."""
MAX_ARCHIVE_DEPTH = 2
"""The limit on the nesting of archives."""
MAX_FILE_COUNT = 10_000
"""The limit on the files in one directory or archive."""

_READ_ERRORS = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
    NotImplementedError,  # an unsupported zip feature
)
_STANDARD_INPUT_PATHS = (Path("-"), Path("/dev/stdin"))
_HIDDEN_PREFIXES = (".", "__MACOSX", "~$")
"""The name prefixes of hidden files, macOS's archive metadata, and Microsoft Office's lock files."""
_DOCUMENTATION_PREFIXES = ("readme", "licen", "copying", "notice", "changelog", "citation")


@dataclasses.dataclass(frozen=True)
class InputFile:
    """A file on disk, or a member of an archive. A failure to read it raises a `UserError` that names it.

    Attributes:
        name: The file's name in messages. A member's name is its archive's name followed by its path in the archive.
        path: The file on disk that holds the content. For a member, this is the outermost archive, and for a pipe
            its temporary copy.
        opener: Opens the raw bytes.
        encoding: The text encoding. If None, it is detected from the content.
        is_legacy_detection: Whether the detection considers only the encodings that reader version 1 did.
    """

    name: PurePosixPath
    path: Path
    opener: Callable[[], contextlib.AbstractContextManager[IO[bytes]]]
    encoding: str | None = None
    is_legacy_detection: bool = False

    @classmethod
    def from_path(cls, path: Path, encoding: str | None = None) -> Self:
        """Returns the file at `path`, whose text is in `encoding` (default: detected).

        A pipe, or standard input (`-`), is read to its end and copied to a temporary file, because the detection of
        the encoding and of the format each open the file. The copy is deleted with the result.
        """
        if not is_stream(path):
            return cls(PurePosixPath(path), path, lambda: path.open("rb"), encoding)
        name = PurePosixPath("standard input" if path in _STANDARD_INPUT_PATHS else path)
        with _translate_read_errors(name):
            copy_path, opener = _spool_stream(path)
        return cls(name, copy_path, opener, encoding)

    def __str__(self) -> str:
        return str(self.name)

    @property
    def normalized_name(self) -> PurePosixPath:
        """The last component of `name` in lowercase, without a compression suffix: `a.csv` for `data/A.CSV.gz`."""
        name = PurePosixPath(self.name.name.lower().replace(".tgz", ".tar.gz"))
        return name.with_suffix("") if name.suffix in DECOMPRESSORS else name

    @contextlib.contextmanager
    def open_raw(self) -> Iterator[IO[bytes]]:
        """Yields a stream of the file's bytes, without decompressing them."""
        with _translate_read_errors(self), self.opener() as file:
            yield file

    @contextlib.contextmanager
    def open_binary(self) -> Iterator[IO[bytes]]:
        """Yields a stream of the file's bytes, decompressed if its name has a compression suffix."""
        suffix = self.name.suffix.lower()
        with self.open_raw() as file:
            yield open_decompressed(file, suffix, str(self)) if suffix in DECOMPRESSORS else file

    @contextlib.contextmanager
    def open_text(self, errors: str = "strict") -> Iterator[IO[str]]:
        """Yields a stream of the decompressed text. `errors` is the decoding error handler, as in `open`."""
        encoding = self.encoding or self._detected_encoding
        try:
            with self.open_binary() as file:
                yield io.TextIOWrapper(file, encoding, errors)
        except UnicodeError as error:
            reason = getattr(error, "reason", error)
            raise UserError(
                f"{self} is not valid {encoding} text ({reason}); save it as UTF-8",
                hint="alternatively, name its encoding with `encoding`",
            ) from None

    def read_lines(self, errors: str = "strict") -> Iterator[str]:
        """Yields each line with its line ending. `errors` is the decoding error handler, as in `open`."""
        with self.open_text(errors) as file:
            lines = iter(lambda: file.readline(MAX_LINE_LENGTH), "")
            for line_number, line in enumerate(lines, 1):
                if len(line) == MAX_LINE_LENGTH:
                    raise UserError(
                        f"{self}, line {line_number}: longer than the limit of {MAX_LINE_LENGTH:,} characters"
                    )
                yield line

    def read_numbered_lines(self) -> Iterator[tuple[int, str]]:
        """Yields the 1-based line number and the stripped text of each line that is not blank."""
        for line_number, line in enumerate(self.read_lines(), 1):
            if text := line.strip():
                yield line_number, text

    @functools.cached_property
    def _detected_encoding(self) -> str:
        with self.open_binary() as file:
            return detect_encoding(file, str(self), self.is_legacy_detection)


def list_input_files(
    path: Path, encoding: str | None = None, name: str | None = None, is_legacy_detection: bool = False
) -> list[InputFile]:
    """Lists the files at a path, descending into directories and archives and skipping hidden files.

    Args:
        path: A file, a directory or an archive.
        encoding: The text encoding of the files. Default: detected for each file.
        name: The original name of the file at `path`, if it is stored under another one, as a download is.
        is_legacy_detection: Whether the detection considers only the encodings that reader version 1 did.

    Returns:
        The files, sorted by name.

    Raises:
        UserError: If `path` is a pipe, an archive is unreadable, or a limit on size, nesting or file count is exceeded.
    """
    if is_stream(path):  # corpora, lexicons and vectors are read again for digests, and when a run resumes
        raise UserError(f"{path} is a pipe or standard input, which can be read only once; save it as a file")
    input_files = list[InputFile]()
    for file_path in _list_directory(path) if path.is_dir() else [path]:
        input_file = InputFile.from_path(file_path, encoding)
        file_name = PurePosixPath(name) if name else input_file.name
        input_file = dataclasses.replace(input_file, name=file_name, is_legacy_detection=is_legacy_detection)
        input_files.extend(_expand_archives(input_file))
    if len(input_files) > MAX_FILE_COUNT:
        raise UserError(f"{path} contains more than the limit of {MAX_FILE_COUNT:,} files")
    return input_files


def is_stream(path: Path) -> bool:
    """Returns whether `path` is a pipe or standard input (`-`), whose content can be read only once."""
    try:
        return path in _STANDARD_INPUT_PATHS or Path(path).is_fifo()  # the class of gs:// paths lacks the method
    except OSError:  # opening the file reports the cause
        return False


def is_documentation_file(input_file: InputFile) -> bool:
    """Returns whether `input_file` is named like a README, a license or a similar file that holds no data."""
    return input_file.normalized_name.name.startswith(_DOCUMENTATION_PREFIXES)


def read_json(path: Path) -> Any:
    """Returns the value in the UTF-8 JSON file at `path`. An unreadable or invalid file raises `UserError`."""
    with InputFile.from_path(path, "utf-8-sig").open_text() as file:
        try:
            return json.load(file)
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from None


def hash_files(paths: Iterable[Path]) -> str:
    """Returns one hexadecimal SHA-256 digest of the decompressed contents of `paths`, in order."""
    digest = hashlib.sha256()
    for path in paths:
        with InputFile.from_path(path).open_binary() as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())  # type: ignore[call-overload]
    return digest.hexdigest()


@contextlib.contextmanager
def add_error_location(location: object) -> Iterator[None]:
    """Prefixes the message of any `UserError` in the block with `location`, and keeps the error's hint."""
    try:
        yield
    except UserError as error:
        raise error.add_location(location) from None


@contextlib.contextmanager
def _translate_read_errors(file_name: object) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"cannot read {file_name}: {reason}") from None


def _spool_stream(path: Path) -> tuple[Path, Callable[[], IO[bytes]]]:
    """Copies the stream at `path` to a temporary file. Returns its path, and an opener with which it is deleted."""
    descriptor, copy_name = tempfile.mkstemp(prefix="emojax-")
    copy_path = Path(copy_name)

    def open_copy() -> IO[bytes]:
        return copy_path.open("rb")

    weakref.finalize(open_copy, copy_path.unlink, missing_ok=True)
    with os.fdopen(descriptor, "wb") as copy:
        if path in _STANDARD_INPUT_PATHS:
            shutil.copyfileobj(sys.stdin.buffer, copy)
        else:
            with path.open("rb") as stream:
                shutil.copyfileobj(stream, copy)
    return copy_path, open_copy


def _list_directory(directory: Path) -> list[Path]:
    """Returns the sorted paths of the files under `directory`. The search stops once it exceeds `MAX_FILE_COUNT`."""
    paths = (path for path in directory.rglob("*") if not _is_hidden(path.relative_to(directory)) and path.is_file())
    return sorted(itertools.islice(paths, MAX_FILE_COUNT + 1))


def _is_hidden(relative_path: PurePath) -> bool:
    return any(component.startswith(_HIDDEN_PREFIXES) for component in relative_path.parts)


def _get_archive_format(input_file: InputFile) -> ArchiveFormat | None:
    if input_file.name.suffix.lower() == ".zip":
        return "zip"
    return "tar" if input_file.normalized_name.suffix == ".tar" else None


def _expand_archives(input_file: InputFile, depth: int = 0) -> Iterator[InputFile]:
    """Yields `input_file` itself or, for an archive, its members. `depth` counts the archives that contain it."""
    archive_format = _get_archive_format(input_file)
    if archive_format is None:
        yield input_file
        return
    if depth == MAX_ARCHIVE_DEPTH:
        raise UserError(f"{input_file} exceeds the limit of {MAX_ARCHIVE_DEPTH} nested archives")

    with input_file.open_raw() as file:
        member_names = list_member_names(file, archive_format, str(input_file), input_file.path.stat().st_size)
    for member_name in member_names:
        relative_path = PurePosixPath(member_name.lstrip("/"))
        if not _is_hidden(relative_path):
            opener = functools.partial(_open_archive_member, input_file, archive_format, member_name)
            member = dataclasses.replace(input_file, name=input_file.name / relative_path, opener=opener)
            yield from _expand_archives(member, depth + 1)


@contextlib.contextmanager
def _open_archive_member(archive: InputFile, archive_format: ArchiveFormat, member_name: str) -> Iterator[IO[bytes]]:
    with archive.open_raw() as file:
        yield open_member(file, archive_format, member_name)
