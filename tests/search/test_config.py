"""Validation of the search settings."""

import pytest

from emojax.errors import UserError
from emojax.search.config import SearchConfig


def test_search_config_rejects_min_length_greater_than_max_length():
    with pytest.raises(UserError, match="`min_length`=4 is greater than `max_length`=3"):
        SearchConfig(beam_size=1, min_length=4, max_length=3)
