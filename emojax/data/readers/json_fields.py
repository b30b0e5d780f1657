"""Extracting the fields of one JSON object."""

from typing import Any

from emojax.data.dialogue import Turn
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.json_messages import join_message_parts
from emojax.data.readers.json_values import format_keys, format_preview, get_optional_name, get_text_field
from emojax.errors import UserError


def extract_fields(value: Any, reader_context: ReaderContext) -> dict[str, Any]:
    """Extracts the fields of a JSON object, whichever of their aliases it uses as keys.

    Args:
        value: A parsed JSON value.
        reader_context: Matches the keys to fields.

    Returns:
        The values that are not null, by their keys in `FIELD_ALIASES`.

    Raises:
        UserError: If `value` is not an object.
    """
    if not isinstance(value, dict):
        raise UserError(f"expected a JSON object, found {format_preview(value)}")
    keys_by_field = reader_context.match_fields([key for key, item in value.items() if item is not None])
    fields = {field: value[key] for field, key in keys_by_field.items()}
    if "turns" not in fields or ("context" not in fields and isinstance(fields["turns"], list)):
        return fields

    # A key that is only an alias may mean something else: "conversation" may be an id, and "source" a website.
    exact_fields = {field for field, key in keys_by_field.items() if key.strip().lower() == field}
    is_pair = "context" in fields and "response" in fields
    if "turns" not in exact_fields and (is_pair or not isinstance(fields["turns"], list)):
        del fields["turns"]
    elif not {"turns", "context"} <= exact_fields:
        fields.pop("context", None)
    return fields


def parse_turn(value: Any, container_name: str, reader_context: ReaderContext) -> Turn:
    """Parses a JSON object with a `text`, and optionally an `emotion` and a `speaker`.

    Args:
        value: A parsed JSON value. Its text may be null, or the list of parts of a chat message.
        container_name: The name in messages of the list that holds `value`.
        reader_context: Matches the keys to fields, and counts the message parts that are not text.

    Returns:
        The turn.

    Raises:
        UserError: If `value` is not such an object.
    """
    if not isinstance(value, dict):
        raise UserError(
            f'"{container_name}" must contain strings, or objects with a "text"; found {format_preview(value)}'
        )
    fields = {field: value[key] for field, key in reader_context.match_fields(value).items()}
    text = fields.get("text", "")
    if text is None:  # as in the message of a tool call
        fields["text"] = ""
    elif isinstance(text, list):
        fields["text"] = join_message_parts(text, reader_context)
    return Turn.from_raw(
        get_text_field(fields, "text"), get_optional_name(fields, "emotion"), get_optional_name(fields, "speaker")
    )


def make_context_error(value: dict[str, Any]) -> UserError:
    """Returns the error for an object that has both a context and turns, or neither."""
    return UserError(
        f'expected either "context" or "turns", found the keys {format_keys(value)}',
        hint="name other keys with `columns`",
    )
