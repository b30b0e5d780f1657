"""Interprets a cell as a text, a label or a list, undoing what spreadsheets, pandas and NumPy do to values."""

import ast
import json
import re
import warnings
from typing import Any

from emojax.data.readers.cells import is_missing, parse_name
from emojax.io.table_writer import FORMULA_PREFIXES

_ERROR_VALUES = frozenset(
    {"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NULL!", "#NUM!", "#SPILL!", "#CALC!", "#ERROR!"}
)
"""What a spreadsheet displays in a cell whose formula failed."""
_MISSING_TEXTS = _ERROR_VALUES | {"NaN", "nan", "NULL", "<NA>", "\\N"}
_CONTROL_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f])_")
"""Matches Excel's escape of a control character, such as _x000D_ for a carriage return."""
_FORMULA_ESCAPE = re.compile(rf"^'(?='*[{re.escape(FORMULA_PREFIXES)}])")
"""Matches the apostrophe that `write_csv` inserts before a cell that resembles a formula."""
_LITERAL_TOKEN = re.compile(
    r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|-?\d[\d.]*+(?:e[-+]?\d+)?|dtype=[^)]{1,20}|[\w.]++\(?|\S"""
)


def unescape_formula(cell: str) -> str:
    """Returns `cell` without the apostrophe that keeps a spreadsheet from evaluating it as a formula."""
    return _FORMULA_ESCAPE.sub("", cell) if cell.startswith("'") else cell


def parse_text(value: Any) -> str:
    """Returns a scalar cell as text, with Excel's escapes decoded. It is empty for a missing value or an error cell."""
    if not isinstance(value, str):
        return "" if is_missing(value) else str(value)
    if value in _MISSING_TEXTS:
        return ""
    if "_x00" not in value:
        return value
    text = _CONTROL_ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def parse_label(value: Any) -> str | None:
    """Returns a label or a speaker as `parse_name` does. A list such as `['Ann']` gives its items, joined by commas."""
    if value is None:
        return None
    if (items := parse_list(value)) is not None:
        return ", ".join(filter(None, map(parse_name, items))) or None
    if isinstance(value, dict):  # a user object, as chat services write it
        return parse_name(next(filter(None, map(value.get, ("role", "name", "username", "id"))), None))
    return parse_name(parse_text(value))


def parse_list(value: Any) -> list[Any] | None:
    """Returns `value` if it is a list, the list that it spells in the syntax of JSON, Python or NumPy, or None."""
    if isinstance(value, list):
        return value
    if not (isinstance(value, str) and value.startswith("[") and value.endswith("]")):
        return None
    try:
        items = json.loads(value)
    except (ValueError, RecursionError):
        items = _parse_python_literal(value)
    return items if isinstance(items, list) else None


def _parse_python_literal(text: str) -> Any:
    """Parses a printed list or array. NumPy omits the commas, without which Python would concatenate the strings."""
    tokens: list[str] = []
    follows_value = False
    for token in _LITERAL_TOKEN.findall(text):
        if token.startswith("dtype="):
            del tokens[-1]  # the comma before it
            continue
        if token == "array(" or (token.startswith("np.") and token.endswith("(")):
            token = "("
        if follows_value and token not in {",", ":", "]", "}", ")"}:
            tokens.append(",")
        tokens.append("None" if token == "nan" else token)
        follows_value = token not in {",", ":", "[", "{", "("}
    try:
        with warnings.catch_warnings(action="ignore"):  # an invalid escape sequence causes a `SyntaxWarning`
            return ast.literal_eval("".join(tokens))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None
