"""The names by which files, worksheets and columns denote the splits."""

import re

SPLITS = ("train", "valid", "test")

_SPLIT_ALIASES = {"training": "train", "val": "valid", "validation": "valid", "dev": "valid", "testing": "test"}


def infer_split(name: str) -> str | None:
    """Returns the split that the words of `name` denote, such as "valid" for `dev_a`, or None unless exactly one."""
    words = re.findall("[a-z]+", name.lower())
    splits = {_SPLIT_ALIASES.get(word, word) for word in words} & set(SPLITS)
    return splits.pop() if len(splits) == 1 else None
