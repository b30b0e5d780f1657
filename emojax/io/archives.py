"""Streaming access to compressed files and to zip and tar archives, with a limit on the decompressed size."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from collections.abc import Callable
from typing import IO, Any, Literal, cast

from emojax.errors import UserError

ArchiveFormat = Literal["zip", "tar"]

DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
"""The function that opens each compression format, by file suffix."""
MAX_COMPRESSION_RATIO = 200
"""The limit on the decompressed size, relative to the compressed size. Real text has a ratio under 20."""
EXEMPT_DECOMPRESSED_SIZE = 64 * 2**20
"""The number of decompressed bytes that do not count toward `MAX_COMPRESSION_RATIO`."""

_BUFFER_SIZE = 2**20
_ZIP_ENCRYPTED_FLAG = 0x1


def check_decompressed_size(file_name: str, decompressed_size: int, compressed_size: int) -> None:
    """Raises `UserError` for `file_name` if `decompressed_size` exceeds the limit for `compressed_size` bytes."""
    if decompressed_size > EXEMPT_DECOMPRESSED_SIZE + MAX_COMPRESSION_RATIO * compressed_size:
        raise UserError(
            f"{file_name} decompresses to more than the limit of {MAX_COMPRESSION_RATIO} times its size;"
            " decompress it first"
        )


def open_decompressed(file: IO[bytes], suffix: str, file_name: str) -> IO[bytes]:
    """Wraps a compressed file in a stream of its decompressed bytes.

    Args:
        file: The open, compressed file.
        suffix: The compression format, as a key of `DECOMPRESSORS`.
        file_name: The file's name in messages.

    Returns:
        A stream that raises `UserError` once it exceeds the size limit.
    """
    return io.BufferedReader(_SizeLimitedReader(DECOMPRESSORS[suffix](file), file, file_name), _BUFFER_SIZE)


def list_member_names(file: IO[bytes], archive_format: ArchiveFormat, file_name: str, disk_size: int) -> list[str]:
    """Lists the regular files in an archive.

    Args:
        file: The open archive. A tar archive may be compressed.
        archive_format: The format of `file`.
        file_name: The archive's name in messages.
        disk_size: The size in bytes of the file on disk, which for a nested archive is the outermost one.

    Returns:
        The members' names, sorted.

    Raises:
        UserError: If the archive is encrypted, or the total size of its members exceeds the limit.
    """
    if archive_format == "zip":
        entries = zipfile.ZipFile(file).infolist()
        if any(entry.flag_bits & _ZIP_ENCRYPTED_FLAG for entry in entries):
            raise UserError(f"{file_name} is password-protected; extract it first")
        members = ((entry.filename, entry.file_size) for entry in entries if not entry.is_dir())
    else:
        # Listing a tar archive decompresses it, so the listing is lazy and stops at the size limit.
        members = ((entry.name, entry.size) for entry in tarfile.open(fileobj=file) if entry.isfile())  # noqa: SIM115

    member_names = []
    total_size = 0
    for member_name, member_size in members:
        total_size += member_size
        check_decompressed_size(file_name, total_size, disk_size)
        member_names.append(member_name)
    return sorted(member_names)


def open_member(file: IO[bytes], archive_format: ArchiveFormat, member_name: str) -> IO[bytes]:
    """Returns a stream of the regular file `member_name` in `file`, an open archive in `archive_format`."""
    if archive_format == "zip":
        return zipfile.ZipFile(file).open(member_name)
    return cast(IO[bytes], tarfile.open(fileobj=file).extractfile(member_name))


class _SizeLimitedReader(io.RawIOBase):
    """A stream of decompressed bytes that checks the size limit after each read."""

    def __init__(self, decompressed_file: io.BufferedIOBase, compressed_file: IO[bytes], file_name: str) -> None:
        self._decompressed_file = decompressed_file
        self._compressed_file = compressed_file
        self._file_name = file_name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        byte_count = self._decompressed_file.readinto(buffer)
        check_decompressed_size(self._file_name, self._decompressed_file.tell(), self._compressed_file.tell())
        return byte_count
