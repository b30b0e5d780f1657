"""Matching a table's column names, or a JSON object's keys, to the fields that the readers need."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from emojax.config import parse_key_value_pairs
from emojax.data.readers.cells import parse_name
from emojax.data.readers.field_aliases import FIELD_ALIASES, VERSION_1_ALIASES
from emojax.errors import UserError
from emojax.io.table_reader import normalize_column_name

_KEY_SEPARATOR = "+"
"""Separates the columns that together identify a dialogue, as in `dialogue=Season+Episode+Scene`."""


@dataclasses.dataclass
class ReaderContext:
    """The state that the readers of one corpus share.

    Attributes:
        columns: The `columns` setting, as in `text=Line,speaker=Who`. An empty column name disables its field.
            The dialogue id may consist of several columns, as in `dialogue=Season+Scene`.
        where: The `where` setting, as in `Type=utterance`.
        version: The `reader_version` setting. Under version 1, every file that release 0.4.0 accepted must give the
            same dialogues as it did then, so that the runs of that release resume.
        dropped_counts: The number of items that the readers dropped, by reason code.
        used_columns: The field that each column or key was read as, by its name in the file.
        ignored_columns: The names of the columns and keys that were not read.
        column_overrides: The normalized column name of each field in `columns`.
        json_layouts: The JSON readers' cache of key roles, by an object's keys.
    """

    columns: str | None = None
    where: str | None = None
    version: int = 2
    dropped_counts: Counter[str] = dataclasses.field(default_factory=Counter)
    used_columns: dict[str, str] = dataclasses.field(default_factory=dict)
    ignored_columns: set[str] = dataclasses.field(default_factory=set)

    def __post_init__(self) -> None:
        pairs = parse_key_value_pairs("columns", self.columns)
        self.column_overrides = {field: normalize_column_name(name) for field, name in pairs.items()}
        if unknown_fields := self.column_overrides.keys() - FIELD_ALIASES.keys():
            raise UserError(
                f"`columns` has the unknown field {min(unknown_fields)}; expected one of {', '.join(FIELD_ALIASES)}"
            )
        self._unseen_columns = {name for field, name in self.column_overrides.items() if name and name != field}
        self._aliases = VERSION_1_ALIASES if self.version == 1 else FIELD_ALIASES
        self._key_columns = [normalize_column_name(name) for name in pairs.get("dialogue", "").split(_KEY_SEPARATOR)]
        self._filter_values = {
            normalize_column_name(name): _normalize_filter_value(value)
            for name, value in parse_key_value_pairs("where", self.where).items()
        }
        self._unseen_filter_columns = set(self._filter_values)
        self._match_cache = dict[tuple[str, ...], dict[str, str]]()
        self._name_cache = dict[tuple[str, ...], dict[str, str]]()
        self.json_layouts = dict[Any, Any]()

    def match_fields(self, names: Iterable[str]) -> dict[str, str]:
        """Finds the column or key that holds each field.

        Args:
            names: A table's column names, or a JSON object's keys.

        Returns:
            The item of `names` for each field that is present. The result is cached, so it must not be modified.
        """
        cache_key = tuple(names)
        if cache_key not in self._match_cache:
            self._match_cache[cache_key] = self._compute_matches(cache_key)
        return self._match_cache[cache_key]

    def index_names(self, names: Iterable[str]) -> dict[str, str]:
        """Returns `names` by their normalized forms. The result is cached, so it must not be modified."""
        cache_key = tuple(names)
        if cache_key not in self._name_cache:
            # Reversed, so that the first of several names with the same normalized form is kept.
            self._name_cache[cache_key] = {normalize_column_name(name): name for name in reversed(cache_key)}
        return self._name_cache[cache_key]

    def match_key_columns(self, names: Iterable[str]) -> list[str]:
        """Returns the items of `names` that `columns` joins into the dialogue id, or none if one is missing."""
        original_names = self.index_names(names)
        if len(self._key_columns) == 1 or not original_names.keys() >= set(self._key_columns):
            return []
        return [original_names[column] for column in self._key_columns]

    def matches_filter(self, record: Mapping[str, Any]) -> bool:
        """Returns whether `record` has every value in `where`, ignoring case. If not, it is counted as dropped."""
        if not self._filter_values:
            return True
        original_names = self.index_names(record)
        self._unseen_filter_columns.difference_update(self._filter_values.keys() & original_names.keys())
        for column, expected_value in self._filter_values.items():
            value = record[original_names[column]] if column in original_names else None
            if _normalize_filter_value(value) != expected_value:
                self.dropped_counts["excluded_row"] += 1
                return False
        return True

    def record_columns(self, names: Iterable[str], names_by_field: dict[str, str]) -> None:
        """Records that the columns in `names_by_field` were read as those fields, and the other `names` ignored."""
        self.used_columns |= {name: field for field, name in names_by_field.items()}
        self.ignored_columns = self.ignored_columns.union(names) - self.used_columns.keys()

    def check_columns(self, data: str) -> None:
        """Raises `UserError` if `columns` or `where` names a column that the corpus `data` lacks, once it is read."""
        if self._unseen_columns:
            raise UserError(f"`columns` names {min(self._unseen_columns)}, which is not a column or key of {data}")
        if self._unseen_filter_columns:
            raise UserError(f"`where` names {min(self._unseen_filter_columns)}, which is not a column or key of {data}")

    def remove_unseen_columns(self) -> tuple[str | None, str | None]:
        """Returns `columns` and `where` without the pairs that name a column that has not been read."""
        columns = self.columns
        if self._unseen_columns:
            pairs = parse_key_value_pairs("columns", columns).items()
            columns = _join_pairs(pair for pair in pairs if normalize_column_name(pair[1]) not in self._unseen_columns)
        where = self.where
        if self._unseen_filter_columns:
            pairs = parse_key_value_pairs("where", where).items()
            where = _join_pairs(
                pair for pair in pairs if normalize_column_name(pair[0]) not in self._unseen_filter_columns
            )
        return columns, where

    def _compute_matches(self, names: tuple[str, ...]) -> dict[str, str]:
        original_names = self.index_names(names)
        self._unseen_columns -= original_names.keys()
        matches = {}
        for field in self._aliases:
            for alias in self._get_aliases(field):
                if alias in original_names:
                    matches[field] = original_names[alias]
                    break
        if "dialogue" not in matches and (key_columns := self.match_key_columns(names)):
            matches["dialogue"] = key_columns[-1]
            self._unseen_columns.discard(self.column_overrides["dialogue"])
        return matches

    def _get_aliases(self, field: str) -> list[str]:
        """Returns the override of `field` if it has one, and otherwise its aliases that no override has claimed."""
        if field in self.column_overrides:
            column_name = self.column_overrides[field]
            return [column_name] if column_name else []
        if field == "timestamp" and self.column_overrides.get("order") in self._aliases[field]:
            return [self.column_overrides["order"]]
        return [alias for alias in self._aliases[field] if alias not in self.column_overrides.values()]


def _normalize_filter_value(value: Any) -> str:
    return (parse_name(value) or "").casefold()


def _join_pairs(pairs: Iterable[tuple[str, str]]) -> str | None:
    return ",".join(f"{key}={value}" for key, value in pairs) or None
