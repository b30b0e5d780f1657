"""Orders the messages of a conversation by their order keys or timestamps, and cuts logs at long pauses."""

import functools
import itertools
import re
from collections.abc import Collection, Sequence
from typing import Any

from emojax.data.readers.message import Message
from emojax.data.readers.timestamps import find_day_first_options, parse_timestamp
from emojax.errors import UserError

SESSION_GAP_SECONDS = 6 * 60 * 60
"""A longer pause in a continuous log starts a new dialogue."""

_NUMBER = re.compile(r"[-+]?\d{1,30}(?:\.\d+)?")
_DIGITS = re.compile(r"\d{1,18}")
_DATE_OR_TIME = re.compile(r"\d:\d\d|\d{4}[./-]\d\d?[./-]\d|\d[./-]\d\d?[./-]\d{4}|\d/\d\d?/\d|^1\d{9}(?:\.\d+)?$")
"""Matches an order key that is a timestamp, including a Unix time in seconds. Only timestamps may be equal."""


class MessageSorter:
    """Sorts the conversations of one file, whose timestamps share one convention for dates and one direction."""

    def __init__(self, conversations: Collection[Sequence[Message]]) -> None:
        self._conversations = conversations

    def sort_messages(self, conversation: Sequence[Message]) -> Sequence[Message]:
        """Returns `conversation` ordered by its order keys, or else by its timestamps, or else unchanged."""
        if len(conversation) == 1:
            return conversation
        has_timestamps = any(map(_get_timestamp, conversation))
        if any(message.order_key for message in conversation) and not _has_timestamp_order_keys(conversation):
            sort_keys = _parse_order_keys(conversation)
            if sort_keys is not None:
                return _sort_by_distinct_keys(conversation, sort_keys)
            if not has_timestamps:
                raise _make_order_key_error(conversation)
        if not has_timestamps:
            return conversation
        (messages,) = self._split_by_time(conversation, max_gap_seconds=float("inf"))
        return messages

    def split_sessions(self, log: Sequence[Message]) -> list[list[Message]]:
        """Returns `log` in order of time, cut at every pause of more than `SESSION_GAP_SECONDS`."""
        return self._split_by_time(log, SESSION_GAP_SECONDS)

    def _split_by_time(self, messages: Sequence[Message], max_gap_seconds: float) -> list[list[Message]]:
        first_result, *other_results = (
            self._split_with_date_convention(messages, max_gap_seconds, is_day_first)
            for is_day_first in self._day_first_options
        )
        if any(result != first_result for result in other_results):
            raise UserError(
                f"{messages[0].location}: the order of the messages depends on whether the day or the month comes first"
                f" in dates such as {_get_timestamp(messages[0])!r}; save the dates as YYYY-MM-DD"
            )
        return first_result

    def _split_with_date_convention(
        self, messages: Sequence[Message], max_gap_seconds: float, is_day_first: bool
    ) -> list[list[Message]]:
        times = [_parse_message_time(message, is_day_first) for message in messages]
        indices = self._sort_indices_by_time(messages, times)
        sessions = [[messages[indices[0]]]]
        for previous_index, index in itertools.pairwise(indices):
            if times[index] - times[previous_index] > max_gap_seconds:
                sessions.append([])
            sessions[-1].append(messages[index])
        return sessions

    def _sort_indices_by_time(self, messages: Sequence[Message], times: list[float]) -> list[int]:
        """Sorts by `times`. Messages with equal times follow the file's direction, if the file has one."""
        indices = list(range(len(times)))
        is_ascending = times == sorted(times)
        is_descending = times == sorted(times, reverse=True)
        if is_descending and (not is_ascending or self._is_newest_first):
            return indices[::-1]
        if is_ascending:
            return indices

        # A log that is in order except for a few late arrivals has a direction too.
        descent_count = sum(earlier > later for earlier, later in itertools.pairwise(times))
        ascent_count = sum(earlier < later for earlier, later in itertools.pairwise(times))
        has_direction = 10 * min(ascent_count, descent_count) <= max(ascent_count, descent_count)
        if descent_count > ascent_count:
            indices.reverse()
        indices.sort(key=times.__getitem__)
        for previous_index, index in itertools.pairwise(indices):
            if times[previous_index] == times[index] and not has_direction:
                raise UserError(
                    f"{messages[index].location}: the rows are not in order, and this message has the same timestamp as"
                    f" {messages[previous_index].location}; add a column of turn numbers named order"
                )
        return indices

    @functools.cached_property
    def _day_first_options(self) -> list[bool]:
        """The conventions under which all dates are valid: only one, unless no day in the file is over 12."""
        options = {False, True}
        has_numeric_dates = False
        for conversation in self._conversations:
            for message in conversation:
                timestamp = _get_timestamp(message)
                message_options = find_day_first_options(timestamp)
                has_numeric_dates = has_numeric_dates or message_options is not None
                options &= {False, True} if message_options is None else message_options
                if not options:
                    raise UserError(
                        f"{message.location}: the date {timestamp!r} is invalid, or puts the day and the month in"
                        " another order than earlier rows do; save the dates as YYYY-MM-DD"
                    )
        return sorted(options) if has_numeric_dates else [False]

    @functools.cached_property
    def _is_newest_first(self) -> bool:
        """Whether most conversations list their latest message first. It decides for one whose times are all equal."""
        is_day_first = self._day_first_options[0]
        balance = 0
        for conversation in self._conversations:
            first_time = parse_timestamp(_get_timestamp(conversation[0]), is_day_first)
            last_time = parse_timestamp(_get_timestamp(conversation[-1]), is_day_first)
            if first_time is not None and last_time is not None:
                balance += (first_time > last_time) - (first_time < last_time)
        return balance > 0


def _get_timestamp(message: Message) -> str:
    if message.order_key and _DATE_OR_TIME.search(message.order_key):
        return message.order_key
    return message.timestamp


def _has_timestamp_order_keys(conversation: Sequence[Message]) -> bool:
    return all(_DATE_OR_TIME.search(message.order_key) for message in conversation)


def _parse_message_time(message: Message, is_day_first: bool) -> float:
    timestamp = _get_timestamp(message)
    time = parse_timestamp(timestamp, is_day_first) if timestamp else None
    if time is None:
        problem = f"cannot parse the timestamp {timestamp!r}" if timestamp else "the timestamp is blank"
        raise UserError(
            f"{message.location}: {problem}, so the message cannot be ordered; correct it, or remove the row"
        )
    return time


def _parse_order_keys(conversation: Sequence[Message]) -> list[Any] | None:
    """Returns sort keys for numbers, or for ids such as s1_u12 that differ only in their numbers, and else None."""
    order_keys = [message.order_key for message in conversation]
    if all(map(str.isdecimal, order_keys)) and max(map(len, order_keys)) <= 30:
        return [int(order_key) for order_key in order_keys]
    if all(map(_NUMBER.fullmatch, order_keys)):
        return [float(order_key) for order_key in order_keys]
    patterns = {_DIGITS.sub("0", order_key) for order_key in order_keys}
    if len(patterns) == 1 and _DIGITS.search(order_keys[0]):
        return [tuple(map(int, _DIGITS.findall(order_key))) for order_key in order_keys]
    return None


def _sort_by_distinct_keys(conversation: Sequence[Message], sort_keys: list[Any]) -> list[Message]:
    indices = sorted(range(len(conversation)), key=sort_keys.__getitem__)
    for previous_index, index in itertools.pairwise(indices):
        if sort_keys[previous_index] == sort_keys[index]:
            message = conversation[index]
            raise UserError(
                f"{message.location}: dialogue {message.conversation_key} has turn {message.order_key} twice;"
                " give each dialogue a unique id",
                hint="if several columns together identify a dialogue, name them as in `columns`=dialogue=Season+Scene",
            )
    return [conversation[index] for index in indices]


def _make_order_key_error(conversation: Sequence[Message]) -> UserError:
    for message in conversation:
        if not message.order_key:
            return UserError(f"{message.location}: the order is blank, unlike in the dialogue's other rows; fill it in")
    message = next((message for message in conversation if not _NUMBER.fullmatch(message.order_key)), conversation[0])
    return UserError(
        f"{message.location}: the order {message.order_key!r} is not a number or a timestamp",
        hint="if the rows are already in order, oldest first, ignore the column with `columns`=order=",
    )
