"""Detecting which files of a corpus hold dialogues, the split of each file, and the reader that it requires."""

import functools
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from emojax.data.dialogue import Dialogue
from emojax.data.readers.chat_export_layout import is_exported_chat, is_slack_index, remove_auxiliary_files
from emojax.data.readers.cornell import find_cornell_files, read_cornell_dialogues
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.json_files import read_json_dialogues
from emojax.data.readers.line_files import (
    END_OF_TURN,
    find_dailydialog_label_file,
    has_tab_separated_turns,
    is_dailydialog_annotation_file,
    read_dailydialog,
    read_tab_separated_dialogues,
)
from emojax.data.readers.parallel_files import find_parallel_files, read_parallel_dialogues
from emojax.data.readers.parquet_files import read_parquet_dialogues
from emojax.data.readers.split_names import SPLITS, infer_split
from emojax.data.readers.table_files import has_dialogue_header, read_table_dialogues
from emojax.data.readers.text_formats import read_text_dialogues
from emojax.errors import UserError
from emojax.io.input_files import InputFile, is_documentation_file

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_VERSION_1_SUFFIXES = (*_JSON_SUFFIXES, *_TABLE_SUFFIXES, ".txt")
_SUPPORTED_SUFFIXES = (*_VERSION_1_SUFFIXES, ".parquet")
_UNSUPPORTED_TABLE_SUFFIXES = (".xls", ".ods", ".numbers")
_SAMPLE_LENGTH = 65_536
"""The number of leading characters from which the format of a text file is detected."""
_JSON_START = re.compile(r'\{\s*"|\[\s*["\[{]')
_SPLIT_LABEL = re.compile(r"([a-z]+)(?:[_-](?:data|set|split|chats?))?")
"""Matches a name such as `train` or `test_set`, whose first word may be a split."""


class CorpusShard(NamedTuple):
    """One file of a corpus, or one split of a TFDS data set.

    Attributes:
        name: The shard's name in messages.
        split: One of `SPLITS`, or None if the shard is not assigned to a split.
        files: The files on disk that hold the shard.
        read: Yields the shard's dialogues. It is None for a file that is skipped.
        corpus_name: The item of the `data` setting that the shard belongs to.
    """

    name: str
    split: str | None
    files: tuple[Path, ...]
    read: Callable[[ReaderContext], Iterator[Dialogue]] | None
    corpus_name: str = ""


class _PairedShard(NamedTuple):
    """A shard of two files, and the second of them."""

    shard: CorpusShard
    partner: InputFile


def detect_shards(input_files: Sequence[InputFile], corpus_name: str, reader_version: int = 2) -> list[CorpusShard]:
    """Selects the files of a corpus to read, and assigns them to splits.

    If one of several files is named for the training split, only the files that are named for a split are read.
    Otherwise all files in a supported format are read, and none is assigned to a split. The names of contacts and
    channels in a chat application's export do not denote splits.

    Args:
        input_files: All files of the corpus. A single file is read whatever its name.
        corpus_name: The corpus's name in messages.
        reader_version: The `reader_version` setting. Version 1 selects files by their suffix alone.

    Returns:
        The shards to read, followed by one for each skipped file that is not documentation or annotation.

    Raises:
        UserError: If no file has a supported suffix, or two files of a split differ only in format.
    """
    data_files = [file for file in input_files if _is_data_file(file, reader_version)]
    paired_shards = _build_paired_shards(data_files) if reader_version > 1 else {}
    if len(input_files) == 1:
        splits_by_file: dict[InputFile, str | None] = dict.fromkeys(input_files)
    elif reader_version == 1:
        supported_files = [file for file in data_files if file.normalized_name.suffix in _VERSION_1_SUFFIXES]
        splits_by_file = _assign_splits(supported_files, corpus_name)
    else:
        splits_by_file = _select_files(data_files, paired_shards, corpus_name)

    shards = [
        paired_shards[file].shard._replace(split=split)
        if file in paired_shards
        else _build_shard(file, split, input_files)
        for file, split in splits_by_file.items()
    ]
    read_files = {*splits_by_file, *(paired_shards[file].partner for file in splits_by_file if file in paired_shards)}
    skipped_shards = [
        CorpusShard(str(file), split=None, files=(), read=None) for file in data_files if file not in read_files
    ]
    return shards + skipped_shards


def _is_data_file(input_file: InputFile, reader_version: int) -> bool:
    if is_documentation_file(input_file):
        # A chat may be named like documentation, as in "Notice board". Version 1 skips it.
        return reader_version > 1 and is_exported_chat(input_file)
    return not is_dailydialog_annotation_file(input_file)


def _build_paired_shards(input_files: Sequence[InputFile]) -> dict[InputFile, _PairedShard]:
    """Returns the shards that consist of two files, by their first file."""

    def build_shard(
        first_file: InputFile, partner: InputFile, read_pair: Callable[[InputFile, InputFile], Iterator[Dialogue]]
    ) -> _PairedShard:
        name = f"{first_file} + {partner.name.name}"
        paths = (first_file.path, partner.path)
        return _PairedShard(CorpusShard(name, None, paths, lambda _: read_pair(first_file, partner)), partner)

    formats = ((find_parallel_files, read_parallel_dialogues), (find_cornell_files, read_cornell_dialogues))
    return {
        first_file: build_shard(first_file, partner, read_pair)
        for find_pairs, read_pair in formats
        for first_file, partner in find_pairs(input_files).items()
    }


def _select_files(
    data_files: Sequence[InputFile], paired_shards: dict[InputFile, _PairedShard], corpus_name: str
) -> dict[InputFile, str | None]:
    """Returns the split of each file to read, in reading order. A paired shard is represented by its first file."""
    # The other text files next to a pair are its vocabulary, its metadata, or a source without targets.
    pair_directories = {file.name.parent for file in paired_shards}
    partners = {paired_shard.partner for paired_shard in paired_shards.values()}

    def is_supported(input_file: InputFile) -> bool:
        suffix = input_file.normalized_name.suffix
        is_next_to_pair = suffix == ".txt" and input_file.name.parent in pair_directories
        return suffix in _SUPPORTED_SUFFIXES and not is_next_to_pair and input_file not in partners

    supported_files = [file for file in data_files if file in paired_shards or is_supported(file)]
    if chat_files := [file for file in supported_files if is_exported_chat(file)]:
        selected_files = remove_auxiliary_files(supported_files, chat_files)
        other_files = set(selected_files) - set(chat_files)
        if not any(_parse_split_label(file.normalized_name.stem) == "train" for file in other_files):
            return _assign_chat_splits(selected_files, supported_files)

    # ECM's files are named `train` and `dev`. Next to a training file with a suffix, such files may be scripts.
    suffixless_files = [file for file in data_files if _parse_split_label(file.normalized_name.name)]
    if _has_training_file(suffixless_files) and not _has_training_file(supported_files):
        supported_files += suffixless_files
    return _assign_splits(supported_files, corpus_name)


def _has_training_file(input_files: Sequence[InputFile]) -> bool:
    return any(infer_split(file.normalized_name.name) == "train" for file in input_files)


def _parse_split_label(name: str) -> str | None:
    """Returns the split that `name` denotes, or None if it has other words, as `Train club` and `dev_1234` do."""
    match = _SPLIT_LABEL.fullmatch(name.lower())
    return infer_split(match[1]) if match else None


def _assign_chat_splits(
    input_files: Sequence[InputFile], corpus_files: Sequence[InputFile]
) -> dict[InputFile, str | None]:
    """Returns all `input_files`, with splits only if the path of every one has a component that names a split."""
    common_depth = len(_find_common_directory(input_files).parts)
    slack_roots = {file.name.parent for file in corpus_files if is_slack_index(file)}
    splits_by_file: dict[InputFile, str | None] = {}
    for file in input_files:
        is_in_channel = file.name.parent.parent in slack_roots
        path = file.name.parent.parent if is_in_channel else file.name.parent / file.normalized_name.stem
        splits_by_file[file] = next(filter(None, map(_parse_split_label, path.parts[common_depth:])), None)
    splits = set(splits_by_file.values())
    return splits_by_file if "train" in splits and None not in splits else dict.fromkeys(input_files)


def _find_common_directory(input_files: Sequence[InputFile]) -> PurePosixPath:
    return PurePosixPath(posixpath.commonpath([file.name for file in input_files]))


def _assign_splits(input_files: Sequence[InputFile], corpus_name: str) -> dict[InputFile, str | None]:
    """Returns the split of each file to read, in reading order."""
    if not input_files:
        raise UserError(
            f"{corpus_name} contains no dialogue file; expected a name ending in {', '.join(_SUPPORTED_SUFFIXES)},"
            " or parallel files such as train.src and train.tgt"
        )
    common_directory = _find_common_directory(input_files)
    splits_by_file: dict[InputFile, str | None] = {}
    for split in SPLITS:
        candidates = [file for file in input_files if _infer_file_split(file, common_directory) == split]
        split_files = _prefer_exact_names(candidates, split)
        _check_duplicate_stems(split_files, corpus_name)
        splits_by_file.update(dict.fromkeys(split_files, split))
    if len(input_files) == 1 or "train" not in splits_by_file.values():
        return dict.fromkeys(input_files)
    return splits_by_file


def _infer_file_split(input_file: InputFile, common_directory: PurePosixPath) -> str | None:
    """Returns the split in the file's name, or else in the name of its nearest directory below `common_directory`."""
    directory_names = input_file.name.parent.parts[len(common_directory.parts) :]
    for name in (input_file.normalized_name.name, *reversed(directory_names)):
        if split := infer_split(name):
            return split
    return None


def _prefer_exact_names(input_files: list[InputFile], split: str) -> list[InputFile]:
    """Returns the least deeply nested files whose stem is exactly `split`, or all `input_files` if there are none."""
    exact_matches = [file for file in input_files if file.normalized_name.stem == split]
    if not exact_matches:
        return input_files
    min_depth = min(len(file.name.parts) for file in exact_matches)
    return [file for file in exact_matches if len(file.name.parts) == min_depth]


def _check_duplicate_stems(input_files: Sequence[InputFile], corpus_name: str) -> None:
    """Rejects files in one directory that differ only in their suffix, and so probably hold the same dialogues."""
    stems = [(file.name.parent, file.normalized_name.stem) for file in input_files]
    stem_counts = Counter(stems)
    duplicate_names = [file.name.name for file, stem in zip(input_files, stems, strict=True) if stem_counts[stem] > 1]
    if duplicate_names:
        raise UserError(f"{corpus_name} has both {duplicate_names[0]} and {duplicate_names[1]}; keep one")


def _build_shard(input_file: InputFile, split: str | None, corpus_files: Sequence[InputFile]) -> CorpusShard:
    label_file = find_dailydialog_label_file(input_file, corpus_files)
    paths = (input_file.path, label_file.path) if label_file else (input_file.path,)
    return CorpusShard(str(input_file), split, paths, functools.partial(_read_dialogues, input_file, label_file))


def _read_dialogues(
    input_file: InputFile, label_file: InputFile | None, reader_context: ReaderContext
) -> Iterator[Dialogue]:
    """Returns the dialogues of `input_file`, from the reader that its suffix or its first characters select."""
    suffix = input_file.normalized_name.suffix
    if suffix in _UNSUPPORTED_TABLE_SUFFIXES:
        raise UserError(f"emojax cannot read {suffix} files; save {input_file} as .xlsx, .csv or JSON Lines")
    if suffix == ".parquet":
        return read_parquet_dialogues(input_file, reader_context)
    if suffix in _TABLE_SUFFIXES:
        return read_table_dialogues(input_file, reader_context)

    with input_file.open_text() as file:
        sample = file.read(_SAMPLE_LENGTH).lstrip()
    if suffix in _JSON_SUFFIXES or _JSON_START.match(sample):
        return read_json_dialogues(input_file, reader_context)
    if reader_context.version > 1:
        return read_text_dialogues(input_file, label_file, reader_context)

    # Version 1 reads every other text format, such as ParlAI's, as one of these three.
    if END_OF_TURN in sample:
        return read_dailydialog(input_file, label_file, reader_context)
    if not has_dialogue_header(input_file, reader_context) and has_tab_separated_turns(input_file, reader_context):
        return read_tab_separated_dialogues(input_file)
    return read_table_dialogues(input_file, reader_context)
