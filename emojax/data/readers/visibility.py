"""Detects the rows that are marked as internal notes or private messages."""

from collections.abc import Iterable, Mapping
from typing import Any

from emojax.data.readers.cells import parse_name
from emojax.data.readers.field_aliases import FIELD_ALIASES
from emojax.data.readers.fields import ReaderContext
from emojax.errors import UserError
from emojax.io.table_reader import normalize_column_name

BOOLEAN_VALUES = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), False
)
"""The value of each lowercase spelling of a boolean."""

_TYPE_ALIASES = ("type", "kind", "messagetype", "commenttype", "entrytype", "eventtype", "parttype")
"""The columns in which only some values denote visibility."""
_PUBLIC_VALUES = frozenset(
    {"public", "external", "visible", "everyone", "all", "customer", "publicreply", "publiccomment"}
)
_PRIVATE_VALUES = frozenset(
    {"private", "internal", "hidden", "note", "whisper"}
    | {prefix + noun for prefix in ("internal", "private") for noun in ("note", "comment", "message")}
    | {group + suffix for group in ("agent", "agents", "staff", "internal") for suffix in ("note", "only")}
) - {"privatemessage"}  # a direct message between two users is an utterance


class VisibilityColumns:
    """The columns of one table, or keys of one JSON object, that can mark a row as private.

    Attributes:
        names: The names of those columns.
    """

    def __init__(self, names: Iterable[str], reader_context: ReaderContext) -> None:
        original_names = reader_context.index_names(names)
        override = reader_context.column_overrides.get("visibility")
        aliases = (*FIELD_ALIASES["visibility"], *_TYPE_ALIASES) if override is None else filter(None, [override])
        self._aliases_by_name = {original_names[alias]: alias for alias in aliases if alias in original_names}
        self.names = list(self._aliases_by_name)

    def find_private_column(self, record: Mapping[str, Any]) -> str | None:
        """Returns the column that marks `record` as private, or None. An unrecognized value raises `UserError`."""
        for name, alias in self._aliases_by_name.items():
            if _is_private(parse_name(record[name]) or "", name, alias):
                return name
        return None


def _is_private(value: str, name: str, alias: str) -> bool:
    word = value.lower()
    if word not in BOOLEAN_VALUES and word:
        word = normalize_column_name(word) or word
    if word in _PRIVATE_VALUES:
        return True
    if word in _PUBLIC_VALUES or alias in _TYPE_ALIASES:
        return False

    is_public_flag = "public" in alias or "visib" in alias
    is_private_flag = any(part in alias for part in ("private", "internal", "note", "hidden"))
    if word in BOOLEAN_VALUES and is_public_flag != is_private_flag:
        return BOOLEAN_VALUES[word] == is_private_flag
    # A blank in a column such as `public` may stand for false.
    if not word and (not is_public_flag or alias == "visibility"):
        return False
    raise UserError(
        f"cannot tell whether the message is public: the column {name} has the value {value!r};"
        " replace its values with public or private"
    )
