"""Reading text files with one dialogue per line: DailyDialog's format, and tab-separated turns as in LCCC."""

import itertools
import re
from collections.abc import Iterator, Sequence

from emojax.data.dialogue import Dialogue, Turn
from emojax.data.readers.fields import ReaderContext
from emojax.errors import UserError
from emojax.io.input_files import InputFile

END_OF_TURN = "__eou__"
"""The marker after each turn in DailyDialog."""
DAILYDIALOG_EMOTIONS = {
    "0": "none",
    "1": "anger",
    "2": "disgust",
    "3": "fear",
    "4": "happiness",
    "5": "sadness",
    "6": "surprise",
}

_DAILYDIALOG_ANNOTATION_PREFIXES = ("dialogues_act", "dialogues_emotion", "dialogues_topic")
_END_OF_SPEAKER = "__eot__"
"""The marker after each speaker's consecutive messages in the Ubuntu corpus."""
_CODES = re.compile(r"[\d ]*")
_LEADING_COLUMN = re.compile(r"[\w.-]+\t", re.ASCII)
_SAMPLE_LINE_COUNT = 200
"""The number of leading lines from which tab-separated turns are detected."""


def is_dailydialog_annotation_file(input_file: InputFile) -> bool:
    """Returns whether `input_file` is named like one of DailyDialog's files of labels, which hold no dialogues."""
    return input_file.normalized_name.name.startswith(_DAILYDIALOG_ANNOTATION_PREFIXES)


def find_dailydialog_label_file(text_file: InputFile, corpus_files: Sequence[InputFile]) -> InputFile | None:
    """Finds the emotion labels of a DailyDialog file, such as `dialogues_emotion_train.txt` for `dialogues_train.txt`.

    Args:
        text_file: Any file of a corpus.
        corpus_files: The files to search first. The directory of `text_file` on disk is searched next.

    Returns:
        The label file in the same directory as `text_file`, or None if `text_file` has none.
    """
    prefix, _, split = text_file.normalized_name.stem.partition("_")
    if prefix != "dialogues":
        return None
    # `dialogues_text.txt` holds the entire corpus.
    label_file_name = "dialogues_emotion.txt" if split == "text" else f"dialogues_emotion_{split}.txt"

    candidates = list(corpus_files)
    sibling_path = text_file.path.with_name(label_file_name)
    if sibling_path.is_file():
        candidates.append(InputFile.from_path(sibling_path))
    expected_name = text_file.name.parent / label_file_name
    return next((file for file in candidates if file.name.parent / file.normalized_name == expected_name), None)


def read_dailydialog(
    text_file: InputFile, label_file: InputFile | None, reader_context: ReaderContext
) -> Iterator[Dialogue]:
    """Reads a corpus in DailyDialog's format.

    Args:
        text_file: The dialogues, with `END_OF_TURN` after each turn. Tab-separated columns of topic, act and emotion
            codes may follow, as in XDailyDialog.
        label_file: One line of emotion codes for each dialogue, or None if there is no such file.
        reader_context: Counts the label lines that are dropped because they do not have one code per turn.

    Yields:
        The dialogues.

    Raises:
        UserError: If the files differ in their line count, an emotion code is invalid, or there are other columns.
    """
    if label_file is None:
        for line_number, line in text_file.read_numbered_lines():
            texts, codes = _parse_dailydialog_line(line, text_file, line_number, reader_context)
            emotions = None if codes is None else _parse_emotion_codes(codes, text_file, line_number)
            yield _build_dialogue(texts, emotions, reader_context)
        return

    for text_entry, label_entry in itertools.zip_longest(
        text_file.read_numbered_lines(), label_file.read_numbered_lines()
    ):
        if text_entry is None or label_entry is None:
            raise UserError(f"{text_file} and {label_file} have different numbers of lines")
        line_number, line = text_entry
        label_line_number, label_line = label_entry
        texts, _ = _parse_dailydialog_line(line, text_file, line_number, reader_context)
        emotions = _parse_emotion_codes(label_line, label_file, label_line_number)
        yield _build_dialogue(texts, emotions, reader_context)


def has_tab_separated_turns(input_file: InputFile, reader_context: ReaderContext) -> bool:
    """Distinguishes tab-separated turns from a tab-separated table.

    Args:
        input_file: A text file.
        reader_context: Recognizes column names.

    Returns:
        Whether the first lines contain tabs and do not look like a table. They look like a table if all have the same
        count of three or more cells, or if the first contains a column name.
    """
    sample_lines = itertools.islice(input_file.read_numbered_lines(), _SAMPLE_LINE_COUNT)
    rows = [line.split("\t") for _, line in sample_lines]
    cell_counts = {len(row) for row in rows}
    has_varying_turn_counts = len(cell_counts) > 1
    has_only_pairs = cell_counts == {2}
    return (has_varying_turn_counts or has_only_pairs) and not reader_context.match_fields(rows[0])


def read_tab_separated_dialogues(input_file: InputFile) -> Iterator[Dialogue]:
    """Yields one dialogue of unlabeled turns for each line of `input_file`."""
    for _, line in input_file.read_numbered_lines():
        yield Dialogue(tuple(map(Turn, line.split("\t"))))


def _build_dialogue(texts: list[str], emotions: list[str] | None, reader_context: ReaderContext) -> Dialogue:
    if emotions is not None and len(emotions) != len(texts):
        reader_context.dropped_counts["mismatched_label_line"] += 1
        emotions = None
    return Dialogue(tuple(Turn(text, emotion) for text, emotion in itertools.zip_longest(texts, emotions or [])))


def _parse_dailydialog_line(
    line: str, text_file: InputFile, line_number: int, reader_context: ReaderContext
) -> tuple[list[str], str | None]:
    """Returns the turns in `line`, and its column of emotion codes or None."""
    if reader_context.version == 1:  # reads the label columns as one more turn
        return _split_dailydialog_turns(line), None
    emotion_codes = None
    if "\t" in line:
        last_turn_start = line.rfind(END_OF_TURN) + 1
        last_turn, *label_cells = line[last_turn_start:].split("\t")
        if _LEADING_COLUMN.match(line) or (label_cells and not _are_label_columns(label_cells)):
            raise UserError(
                f"{text_file}, line {line_number}: the only tab-separated columns that may accompany {END_OF_TURN}"
                " turns are the topic, act and emotion codes, after the turns and in that order; remove the others"
            )
        line = (line[:last_turn_start] + last_turn).rstrip()
        if label_cells and reader_context.column_overrides.get("emotion") != "":
            emotion_codes = label_cells[-1]
    if _END_OF_SPEAKER in line:
        line = line.replace(END_OF_TURN, "").replace(_END_OF_SPEAKER, END_OF_TURN).rstrip()
    return _split_dailydialog_turns(line), emotion_codes


def _are_label_columns(cells: Sequence[str]) -> bool:
    """Returns whether `cells` are a topic, acts and emotions. Act codes begin at 1, and emotion codes at 0."""
    return len(cells) == 3 and all(map(_CODES.fullmatch, cells)) and "0" not in cells[1].split()


def _split_dailydialog_turns(line: str) -> list[str]:
    # The corpus has spaces around the apostrophe of a contraction.
    return line.replace(" \u2019 ", "\u2019").removesuffix(END_OF_TURN).split(END_OF_TURN)


def _parse_emotion_codes(line: str, label_file: InputFile, line_number: int) -> list[str]:
    codes = line.split()
    if invalid_codes := set(codes) - DAILYDIALOG_EMOTIONS.keys():
        raise UserError(
            f"{label_file}, line {line_number}: an emotion code must be from 0 to 6, not {min(invalid_codes)}"
        )
    return [DAILYDIALOG_EMOTIONS[code] for code in codes]
