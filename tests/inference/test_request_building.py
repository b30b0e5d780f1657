"""The requests for the lines of an input file, in the library and in `python -m emojax.generate`."""

import numpy as np
import pytest

from emojax.data.dialogue import Turn
from emojax.data.readers.json_files import Prompt
from emojax.errors import UserError
from emojax.inference.request_building import ReplyControls, build_prompt_requests
from tests.support import toy

PROMPT = Prompt("line 1", (Turn("Do you know Ada?"),), "sad", None, None, "Ada")


def test_build_prompt_requests_prefers_overrides_to_controls_of_line(responder):
    (unchanged,) = build_prompt_requests(responder.model, [PROMPT], ReplyControls())
    assert (unchanged.emotion, unchanged.trigger) == ("sad", "Ada")
    (overridden,) = build_prompt_requests(responder.model, [PROMPT], ReplyControls(emotion="happy", trigger="market"))
    assert (overridden.emotion, overridden.trigger) == ("happy", "market")


def test_build_prompt_requests_adds_location_only_to_error_of_line(responder):
    with pytest.raises(UserError, match=r"^line 1: this model has no emotion 'glad'"):
        build_prompt_requests(responder.model, [PROMPT._replace(emotion="glad")], ReplyControls())
    with pytest.raises(UserError, match=r"^this model has no emotion 'glad'"):
        build_prompt_requests(responder.model, [PROMPT], ReplyControls(emotion="glad"))


@pytest.fixture
def generate_flags(toy_run, tmp_path):
    """The flags of `generate` for one line that has a trigger."""
    record = {"context": "Yesterday I met Zoë at the market.", "emotion": "sad", "trigger": "market"}
    input_path = toy.write_json_lines(tmp_path / "in.jsonl", [record])
    return [f"--workdir={toy_run.workdir}", f"--input={input_path}", "--style=paper"]


def test_generate_prints_n_best_list_and_trace(generate_flags, run_command_in_process):
    (line,) = toy.parse_json_lines(run_command_in_process("generate", *generate_flags, "--n-best=3", "--trace"))
    assert len(line["n_best"]) == 3
    assert line["n_best"][0]["response"] == line["response"]
    assert all("market" in reply["response"].lower() for reply in line["n_best"])
    assert np.shape(line["trace"]["attention"]) == (len(line["trace"]["reply"]), 8)


def test_generate_names_flag_when_n_best_is_zero(generate_flags, run_command_in_process):
    with pytest.raises(UserError, match="--n-best must be from 1 to 256, not 0"):
        run_command_in_process("generate", *generate_flags, "--n-best=0")
