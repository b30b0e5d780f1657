"""`emojax.load` on the run directories of other releases."""

import shutil

import pytest

import emojax
from tests.support.paths import STORED_RUNS


@pytest.mark.parametrize("run_name", ["format_1", "format_2"])
def test_load_opens_moved_run_of_earlier_release(tmp_path, run_name):
    responder = emojax.load(shutil.copytree(STORED_RUNS / run_name, tmp_path / "moved"))
    for style in ("paper", "best"):
        assert responder.respond("Do you know Ada?", "sad", style=style).text == "Sorry, I miss Ada too."


def test_load_rejects_run_of_later_format(tmp_path):
    (tmp_path / "run.json").write_text('{"emojax_format": 99}')
    with pytest.raises(emojax.UserError, match="format 99"):
        emojax.load(tmp_path)
