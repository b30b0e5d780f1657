"""The role of each key of a JSON message or record. It is computed once for each distinct set of keys."""

from collections.abc import Iterable, Sequence
from typing import Any

from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.row_annotations import find_key_columns
from emojax.data.readers.visibility import VisibilityColumns

_EXTRA_MESSAGE_ALIASES = {"text": ("transcript", "parts"), "speaker": ("speakers",)}
"""The keys of EmoryNLP's and Gemini's messages. They apply if no alias in `FIELD_ALIASES` does."""
_WEIGHT_ALIASES = ("weight", "lossweight", "trainable")
_TOOL_CALL_ALIASES = ("toolcalls", "functioncall")
_HISTORY_ALIASES = ("context", "history")
_QUESTION_ALIASES = ("question", "query", "prompt", "input", "post")
"""The aliases of `context` that hold the latest turn, if another key holds the earlier turns."""
_PLURAL_ALIASES = {"emotion": ("emotions", "labels"), "speaker": ("speakers", "roles")}
_DAILYDIALOG_KEYS = frozenset({"dialog", "act", "emotion"})


class MessageLayout:
    """The keys of one message in a list of turns. An attribute is None if the message lacks such a key.

    Attributes:
        text: The key of the text.
        speaker: The key of the speaker.
        emotion: The key of the label.
        weight: The key whose value is 0 or false for a message that is only context.
        tool_call: The key of the tool calls that the message makes.
        visibility: The keys that can mark the message as private.
        ordering_keys: The keys of the fields `order`, `timestamp`, `id` and `parent`. Empty if none gives an order.
        duration: The key `time`, unless `columns` names it. Logs use it for a latency as well as for a timestamp.
        is_plain: Whether only `text`, `speaker` and `emotion` affect how the message is read.
    """

    def __init__(self, names: Sequence[str], reader_context: ReaderContext) -> None:
        original_names = reader_context.index_names(names)
        keys = dict(reader_context.match_fields(names))
        for field, aliases in _EXTRA_MESSAGE_ALIASES.items():
            if field not in reader_context.column_overrides and (key := _find_key(original_names, aliases)):
                keys.setdefault(field, key)
        self.text = keys.get("text")
        self.speaker = keys.get("speaker")
        self.emotion = keys.get("emotion")
        self.weight = _find_key(original_names, _WEIGHT_ALIASES)
        self.tool_call = _find_key(original_names, _TOOL_CALL_ALIASES)
        self.visibility = VisibilityColumns(names, reader_context)
        ordering_fields = ("order", "timestamp", *(("id", "parent") if "parent" in keys else ()))
        self.ordering_keys = {field: keys[field] for field in ordering_fields if field in keys}
        self.duration = None if "timestamp" in reader_context.column_overrides else original_names.get("time")
        self.is_plain = not (self.weight or self.tool_call or self.visibility.names or self.ordering_keys)

        used_keys = {field: keys[field] for field in ("text", "speaker", "emotion", "visibility") if field in keys}
        weight_keys = {"weight": self.weight} if self.weight else {}
        reader_context.record_columns(names, used_keys | self.ordering_keys | weight_keys)


class RecordLayout:
    """The keys of a record that holds a whole dialogue, or a context and a response.

    Attributes:
        id_keys: The keys that together identify the conversation.
        split: The key that names the split, or None.
        visibility: The keys that can mark the whole record as private.
        history: The key of a pair's earlier turns, or None.
        question_keys: The keys whose texts together form the last turn of a pair's context.
        parallel_keys: The keys that may hold a list with an `emotion` or a `speaker` for each turn, by field.
        has_dailydialog_codes: Whether the keys are those of `daily_dialog` on Hugging Face.
    """

    def __init__(self, record: dict[str, Any], is_pair: bool, reader_context: ReaderContext) -> None:
        names = [name for name, value in record.items() if value is not None]
        original_names = reader_context.index_names(names)
        keys = reader_context.match_fields(names)
        overrides = reader_context.column_overrides
        self.split = keys.get("split")
        self.visibility = VisibilityColumns(record, reader_context)
        self.has_dailydialog_codes = original_names.keys() >= _DAILYDIALOG_KEYS
        self.id_keys = [key for key in find_key_columns(names, reader_context) if not isinstance(record[key], list)]
        # The `id` of a pair identifies only that pair, and not its conversation.
        if not (self.id_keys or is_pair or "dialogue" in overrides) and "id" in original_names:
            self.id_keys = [original_names["id"]]

        self.history, self.question_keys = _find_context_keys(names, reader_context) if is_pair else (None, [])
        self.parallel_keys = dict[str, str]()
        for field, aliases in _PLURAL_ALIASES.items():
            plural_key = None if field in overrides else _find_key(original_names, aliases)
            if not is_pair and (key := plural_key or keys.get(field)):
                self.parallel_keys[field] = key

        used_fields = ("split", "visibility", *(("response", "emotion") if is_pair else ("turns",)))
        used_keys = {field: keys[field] for field in used_fields if field in keys}
        used_keys |= {field: key for field, key in self.parallel_keys.items() if isinstance(record[key], list)}
        reader_context.record_columns(record, used_keys)
        for field, field_keys in (("dialogue", self.id_keys), ("context", [self.history, *self.question_keys])):
            for key in filter(None, field_keys):
                reader_context.record_columns((), {field: key})


def _find_context_keys(names: Sequence[str], reader_context: ReaderContext) -> tuple[str | None, list[str]]:
    """Returns the key of the earlier turns, and the keys of the latest turn, as in Alpaca and QReCC."""
    context_key = reader_context.match_fields(names).get("context")
    overrides = reader_context.column_overrides
    if "context" in overrides:
        return context_key, []
    free_names = {
        alias: name for alias, name in reader_context.index_names(names).items() if alias not in overrides.values()
    }
    history_key = _find_key(free_names, _HISTORY_ALIASES)
    instruction_key = free_names.get("instruction")
    if not history_key and not instruction_key:
        return context_key, []
    # Beside an instruction, `prompt` is usually the instruction and the input in a template.
    question_key = _find_key(free_names, ("input", "question", "query") if instruction_key else _QUESTION_ALIASES)
    return history_key, list(filter(None, [instruction_key, question_key]))


def _find_key(original_names: dict[str, str], aliases: Iterable[str]) -> str | None:
    return next(filter(None, map(original_names.get, aliases)), None)
