"""The list fields and the derived values of `GenerationConfig`."""

import pytest

from emojax.errors import UserError
from emojax.inference.generation_config import GenerationConfig


def test_banned_list_item_with_comma_stays_one_item():
    config = GenerationConfig(banned=["1,000"])
    assert config.banned == ("1,000",)
    assert config.apply_style_defaults().widen_beam(1).banned == ("1,000",)


def test_banned_string_is_split_at_commas_and_line_breaks():
    assert GenerationConfig(banned="zoë, unheard\nreally hate").banned == ("zoë", "unheard", "really hate")


@pytest.mark.parametrize(
    ("style", "n", "expected"), [("paper", 3, 5), ("paper", 7, 7), ("best", 20, 5), ("best", 21, 6)]
)
def test_widen_beam_gives_at_least_n_candidates(style, n, expected):
    assert GenerationConfig(style=style).widen_beam(n).beam_size == expected


@pytest.mark.parametrize("n", [0, 257, 2.0])
def test_widen_beam_rejects_invalid_n(n):
    with pytest.raises(UserError, match="`n` must be from 1 to 256"):
        GenerationConfig().widen_beam(n)
