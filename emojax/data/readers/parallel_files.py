"""Reading parallel text files, in which each line of a target file replies to the same line of a source file."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from emojax.data.dialogue import Dialogue, Turn
from emojax.errors import UserError
from emojax.io.input_files import InputFile

_NAME_PAIRS = (
    ("source", "target"),
    ("sources", "targets"),
    ("src", "tgt"),
    ("src", "trg"),
    ("post", "response"),
    ("posts", "responses"),
    ("context", "response"),
    ("contexts", "responses"),
    ("prompt", "response"),
    ("question", "answer"),
    ("questions", "answers"),
    ("input", "output"),
    (".from", ".to"),
    (".enc", ".dec"),
)
"""The words by which the names of a source file and its target file differ."""
_TEXT_SUFFIXES = frozenset(
    {"", ".txt", ".tok", ".train", ".valid", ".val", ".dev", ".test"}
    | {"." + word.removeprefix(".") for pair in _NAME_PAIRS for word in pair}
)
_VOCABULARY_NAME = re.compile(r"vocab|(?<![a-z])dict(?![a-z])")
_TURN_SEPARATOR = re.compile(r"\t|__eo[ut]__|</s>|<eos>|<sep>|\[SEP\]|\|\|\|| EOS ")


def find_parallel_files(input_files: Sequence[InputFile]) -> dict[InputFile, InputFile]:
    """Returns the target file of each source file in `input_files`, such as `train.tgt` for `train.src`."""
    files_by_name = {
        _get_comparable_name(file): file
        for file in input_files
        if file.normalized_name.suffix in _TEXT_SUFFIXES and not _VOCABULARY_NAME.search(file.normalized_name.name)
    }
    return {
        source_file: files_by_name[target_name]
        for source_name, source_file in files_by_name.items()
        for target_name in _list_counterpart_names(source_name, _NAME_PAIRS)
        if target_name in files_by_name
    }


def check_single_file(input_file: InputFile) -> None:
    """Raises `UserError` if `input_file`, which is read by itself, has its source or target next to it on disk."""
    if input_file.normalized_name.suffix not in _TEXT_SUFFIXES or input_file.name != PurePosixPath(input_file.path):
        return
    name_pairs = [*_NAME_PAIRS, *((target, source) for source, target in _NAME_PAIRS)]
    for name in _list_counterpart_names(input_file.path.name, name_pairs):
        if input_file.path.with_name(name).is_file():
            raise UserError(f"{input_file} and {name} are parallel files; set `data` to a directory that holds both")


def read_parallel_dialogues(source_file: InputFile, target_file: InputFile) -> Iterator[Dialogue]:
    """Reads a pair of parallel files.

    Args:
        source_file: One context per line. Tabs or markers such as `__eou__` may separate its turns.
        target_file: One reply per line.

    Yields:
        One dialogue for each line that is not blank in both files. Cleaning drops one that lacks either side.

    Raises:
        UserError: If the files differ in their line count, apart from blank lines at the end.
    """
    line_pairs = itertools.zip_longest(source_file.read_lines(), target_file.read_lines())
    for line_number, (source_line, target_line) in enumerate(line_pairs, 1):
        context = _split_turns(source_line or "")
        reply = " ".join(_split_turns(target_line or ""))
        if not context and not reply:
            continue
        if source_line is None or target_line is None:
            shorter_file = source_file if source_line is None else target_file
            raise UserError(
                f"{source_file} and {target_file} have different numbers of lines: {shorter_file} has no line"
                f" {line_number}; each target line must reply to the source line with the same number"
            )
        yield Dialogue(tuple(map(Turn, (*(context or [""]), reply))), first_reply_index=max(1, len(context)))


def _get_comparable_name(input_file: InputFile) -> str:
    return str(input_file.name.parent / input_file.normalized_name).lower()


def _list_counterpart_names(name: str, name_pairs: Sequence[tuple[str, str]]) -> list[str]:
    """Returns each name that results from replacing one occurrence of a pair's first word with its second."""
    return [
        name[: match.start()] + other_word + name[match.end() :]
        for word, other_word in name_pairs
        for match in re.finditer(rf"(?:(?<![a-z])|(?=\.)){re.escape(word)}(?![a-z])", name)
    ]


def _split_turns(line: str) -> list[str]:
    return list(filter(None, map(str.strip, _TURN_SEPARATOR.split(line))))
