"""Reading the text files that WhatsApp's "Export chat" writes on Android and iOS."""

import datetime
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from emojax.data.dialogue import Dialogue, Turn
from emojax.data.readers.assembler import assemble_dialogues
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.message import Message
from emojax.errors import UserError
from emojax.io.input_files import InputFile

_MARK = "\u200e"
"""The left-to-right mark, with which iOS begins every text that the application wrote."""
_AFTERNOON_NAMES = ("p", "\u4e0b\u5348", "\u665a\u4e0a", "\u5348\u5f8c", "\uc624\ud6c4")
_MORNING_NAMES = ("a", "\u4e0a\u5348", "\u51cc\u6668", "\u5348\u524d", "\uc624\uc804")
_PERIOD = "|".join(_MORNING_NAMES + _AFTERNOON_NAMES)
_DATE = r"(?P<date>\d{1,4}[./-] ?\d\d?[./-] ?\d{1,4})\.?"
_TIME = rf"(?:(?P<prefix>{_PERIOD})\s?)?(?P<time>\d\d?[:.]\d\d(?:[:.]\d\d)?)(?:\s?(?P<suffix>[ap])\.?\s?m\.?)?"
_LINE_STYLES = tuple(
    re.compile(rf"[\ufeff\u200e\u200f]*{pattern} (?P<body>.*)", re.IGNORECASE)
    for pattern in (rf"{_DATE},? {_TIME} [-\u2013]", rf"\[{_DATE},? {_TIME}\]", rf"\[{_TIME},? {_DATE}\]")
)
"""The first line of a message: on Android, on iOS, and as copied from the desktop application."""
_SENDER = re.compile(r'([^:"\u201c\u201e\u00ab]+):(?: |$)(.*)')
"""Matches a sender and a text. A notice may quote a group's name that contains a colon."""
_ATTACHMENT = re.compile(
    r"<[^\W\d][^<>]*>|.+\.\w{2,5} \([^()]+\)|null|(?:live )?location(?:: https?://\S+| shared)"
    r"|(?:image|video|audio|sticker|GIF|document|Contact card) omitted|.*\u200e(?:<.+: .+>|[\w ]+ omitted)"
)
"""Matches a placeholder such as `<Media omitted>` or `a.jpg (file attached)`. All locales use these brackets."""
_CAPTIONED_ATTACHMENT = re.compile(r"([^\u200e]+) \u200e(?:(?:image|video|GIF) omitted|<attached: .+>)")
_NOTICE = re.compile(
    r"(?:This message was deleted|You deleted this message|Missed (?:group )?(?:voice|video) call"
    r"|Waiting for this message|Messages and calls are end-to-end encrypted\..*)\.?|POLL:|\u200e[^@].*"
)
_EDIT_SUFFIX = re.compile(r" (?:<This message was edited>|\u200e<[^<>:]+>)$")
_DIRECTION_MARKS = dict.fromkeys(map(ord, "\u200e\u200f\u202a\u202c\u2068\u2069"))


class _Entry(NamedTuple):
    """A message or a notice: the match of its first line, and the lines that follow it."""

    location: str
    header: re.Match[str]
    continuation_lines: list[str]


def is_whatsapp_line(line: str) -> bool:
    """Returns whether `line` begins with a date and a time in one of WhatsApp's styles."""
    return any(style.match(line) for style in _LINE_STYLES)


def read_whatsapp_dialogues(input_file: InputFile, reader_context: ReaderContext) -> Iterator[Dialogue]:
    """Reads an exported chat.

    Args:
        input_file: A text file whose first nonblank line satisfies `is_whatsapp_line`.
        reader_context: Counts the dropped notices and attachments.

    Returns:
        The dialogues, which are cut at long pauses.

    Raises:
        UserError: If a date or a time is invalid.
    """
    entries = _read_entries(input_file)
    messages = [
        Message(entry.location, turn, conversation_key=input_file.name.stem, timestamp=time.isoformat())
        for entry, time in zip(entries, _parse_times(entries), strict=True)
        if (turn := _parse_turn(entry, reader_context))
    ]
    return assemble_dialogues(messages, reader_context, is_continuous_log=True)


def _read_entries(input_file: InputFile) -> list[_Entry]:
    entries = list[_Entry]()
    for line_number, line in input_file.read_numbered_lines():
        # Only the first line's style begins a message, because a message may quote lines in another style.
        styles = (entries[0].header.re,) if entries else _LINE_STYLES
        if header := next(filter(None, (style.match(line) for style in styles)), None):
            entries.append(_Entry(f"{input_file}, line {line_number}", header, []))
        else:
            entries[-1].continuation_lines.append(line)
    return entries


def _parse_turn(entry: _Entry, reader_context: ReaderContext) -> Turn | None:
    """Returns the turn of `entry`, or None after counting it if it is a notice or an attachment without a caption."""
    match = _SENDER.match(entry.header["body"])
    if not match or (_NOTICE.fullmatch(match[2]) and not _ATTACHMENT.fullmatch(match[2])):
        reader_context.dropped_counts["app_notice"] += 1
        return None
    sender, first_line = match.groups()
    lines = [first_line, *entry.continuation_lines]
    lines[-1] = _EDIT_SUFFIX.sub("", lines[-1])
    caption = _CAPTIONED_ATTACHMENT.fullmatch(lines[0])
    has_attachment = bool(caption or _ATTACHMENT.fullmatch(lines[0]))
    if has_attachment:
        lines[0] = caption[1] if caption else ""

    text = "\n".join(lines).translate(_DIRECTION_MARKS).strip()
    if not text:
        reader_context.dropped_counts["non_text_message"] += 1
        return None
    if has_attachment:
        reader_context.dropped_counts["non_text_message_part"] += 1
    return Turn.from_raw(text, speaker=sender.translate(_DIRECTION_MARKS))


def _parse_times(entries: Sequence[_Entry]) -> list[datetime.datetime]:
    """Returns the time of each entry. An export is chronological, which shows whether its dates begin with the day."""
    candidates = []
    invalid_indices = []
    for is_day_first in (True, False):
        times = []
        try:
            for entry in entries:
                times.append(_parse_time(entry.header, is_day_first))
        except ValueError:
            invalid_indices.append(len(times))
        else:
            candidates.append(times)
    if not candidates:
        entry = entries[max(invalid_indices)]
        raise UserError(
            f"{entry.location}: {entry.header['date']} {entry.header['time']} is invalid, or puts the day and the month"
            " in another order than earlier lines do"
        )
    return min(candidates, key=_sum_time_differences)


def _sum_time_differences(times: Sequence[datetime.datetime]) -> float:
    """Returns the total of the absolute steps in seconds, which swapping the day and the month makes larger."""
    return sum(abs(later - earlier).total_seconds() for earlier, later in itertools.pairwise(times))


def _parse_time(header: re.Match[str], is_day_first: bool) -> datetime.datetime:
    first, second, third = map(int, re.findall(r"\d+", header["date"]))
    if first > 31:
        year, month, day = first, second, third
    else:
        year = third if third > 99 else 2000 + third
        day, month = (first, second) if is_day_first else (second, first)
    hour, minute, *seconds = map(int, re.findall(r"\d+", header["time"]))
    if period := header["prefix"] or header["suffix"]:
        hour = hour % 12 + (12 if period.lower() in _AFTERNOON_NAMES else 0)
    return datetime.datetime(year, month, day, hour, minute, sum(seconds))
