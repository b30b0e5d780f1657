"""Reading transcripts: one turn per line, optionally as `Name: text`, with blank lines between the dialogues."""

import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence

from emojax.data.dialogue import Dialogue, Turn
from emojax.data.readers.fields import ReaderContext
from emojax.errors import UserError
from emojax.io.input_files import InputFile

_SEPARATOR = re.compile(r"(?:[-=*_#~]{3,})?")
_HEADING = re.compile(r"#+ .*|\W*(?:dialog(?:ue)?|conversation|chat|scene|session|example)?\W*\d+\W*", re.IGNORECASE)
_NAMED_LINE = re.compile(r"(#?[^\W\d][\w.'#-]{0,24}(?: [\w.'#()-]{1,24}){0,2}) ?(?::(?!//|[()\d])|\uff1a)\s*(.*)")
_METADATA_NAMES = frozenset(
    {"id", "title", "topic", "date", "time", "subject", "emotion", "label", "sentiment", "name"}
)
_ANNOTATED_LINE = re.compile(r"\W?\d+(?:[:./-]\d|[.):\]]?\s)|<[^<>]+>|\[[^\[\]]+\]|[-*\u2022] |.*(?:-->|\t| = )")
"""Matches a line with a timestamp, a line number, a tag, a bullet or several columns, which are not speech."""
_MAX_MEDIAN_LINE_COUNT = 100
_MIN_WRAPPED_LENGTH = 40

_Block = list[tuple[int, str]]
"""The line number and the stripped text of consecutive nonblank lines."""


def read_transcript_dialogues(
    input_file: InputFile, sample_lines: Sequence[str], reader_context: ReaderContext
) -> Iterator[Dialogue]:
    """Reads a transcript.

    Args:
        input_file: A text file in no other recognized format.
        sample_lines: Its first lines, including the blank ones.
        reader_context: Counts the dropped headings, such as "Dialogue 3".

    Yields:
        The dialogues. If the lines name their speakers, a line without a name continues the previous turn.

    Raises:
        UserError: If the file is not clearly a transcript.
    """
    blocks = [[line for _, line in _remove_heading(block)] for block in _iterate_blocks(sample_lines)]
    blocks = [block for block in blocks if block]
    named_block_count = sum(len(list(filter(_NAMED_LINE.match, block))) >= 2 for block in blocks)
    has_speakers = 2 * named_block_count > len(blocks)
    if problem := _find_layout_problem(blocks) or _find_content_problem(blocks, has_speakers):
        raise UserError(
            f"{input_file} has no header with dialogue columns, and is not a transcript, because {problem}."
            f" Its first row is {next(filter(None, map(str.strip, sample_lines)))[:200]!r}."
            " A transcript has one turn per line, optionally as 'Name: text', and a blank line between dialogues"
        )

    for block in _iterate_blocks(input_file.read_lines()):
        spoken_lines = _remove_heading(block)
        if len(spoken_lines) < len(block):
            reader_context.dropped_counts["heading_line"] += 1
        if spoken_lines and has_speakers:
            yield Dialogue(_parse_named_turns(spoken_lines, input_file))
        elif spoken_lines:
            yield Dialogue(tuple(Turn(line) for _, line in spoken_lines))


def _iterate_blocks(lines: Iterable[str]) -> Iterator[_Block]:
    numbered_lines = enumerate(map(str.strip, lines), 1)
    for is_separator, block in itertools.groupby(numbered_lines, lambda entry: bool(_SEPARATOR.fullmatch(entry[1]))):
        if not is_separator:
            yield list(block)


def _remove_heading(block: _Block) -> _Block:
    _, first_line = block[0]
    return block[1:] if _HEADING.fullmatch(first_line) else block


def _find_layout_problem(blocks: Sequence[Sequence[str]]) -> str | None:
    """Returns why the sizes of `blocks` are not those of dialogues, or None if they are."""
    line_counts = list(map(len, blocks))
    if len(blocks) < 2:
        return "no blank line separates its dialogues"
    if statistics.median(line_counts) > _MAX_MEDIAN_LINE_COUNT:
        return f"most of its paragraphs have more than {_MAX_MEDIAN_LINE_COUNT} lines"
    if 3 * line_counts.count(1) > len(blocks):
        return "many of its paragraphs have only one line"
    return None


def _find_content_problem(blocks: Sequence[Sequence[str]], has_speakers: bool) -> str | None:
    """Returns why the lines of `blocks` are not turns, or None if they can be."""
    lines = list(itertools.chain.from_iterable(blocks))
    names = [match[1].lower() for match in map(_NAMED_LINE.match, lines) if match]
    if has_speakers:
        metadata_names = [name for name in names if name in _METADATA_NAMES]
        if 2 * len(metadata_names) >= len(blocks):
            return f"its lines that begin with '{metadata_names[0]}:' are not speech"
        return None
    if 5 * len(names) > len(lines):
        return "only some of its lines name a speaker"
    if 4 * len(list(filter(_ANNOTATED_LINE.match, lines))) > len(lines):
        return "its lines contain timestamps, numbers, tags, bullets or several columns"
    if _is_wrapped_prose(blocks):
        return "its lines are wrapped in the middle of sentences"
    return None


def _is_wrapped_prose(blocks: Sequence[Sequence[str]]) -> bool:
    """Returns whether most lines that another line follows are long, of similar length, and end inside a sentence."""
    lines = [line for block in blocks for line in block[:-1]]
    width = statistics.median(map(len, lines))
    wrapped_lines = [line for line in lines if abs(len(line) - width) <= width / 6 and line[-1] not in ".!?\u3002"]
    return width >= _MIN_WRAPPED_LENGTH and 2 * len(wrapped_lines) > len(lines)


def _parse_named_turns(block: _Block, input_file: InputFile) -> tuple[Turn, ...]:
    messages = list[tuple[str, list[str]]]()
    for line_number, line in block:
        if match := _NAMED_LINE.match(line):
            messages.append((match[1], [match[2]]))
        elif messages:
            _, message_lines = messages[-1]
            message_lines.append(line)
        else:
            raise UserError(
                f"{input_file}, line {line_number}: the dialogue does not begin with 'Name: text', unlike the others;"
                " remove the line if it is a title, or the blank line above it if it continues a turn"
            )
    return tuple(Turn.from_raw("\n".join(lines).strip(), speaker=speaker) for speaker, lines in messages)
