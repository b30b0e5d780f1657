"""The flags of `python -m emojax.generate`."""

import pytest

from emojax.cli.parser import build_config
from emojax.errors import UserError
from emojax.generate import build_parser
from emojax.inference.generation_config import GenerationConfig
from tests.support import toy


def test_generate_emotion_flag_overrides_each_lines_emotion(toy_run, tmp_path, run_command_in_process):
    prompts = [{"context": "Do you know Al?", "emotion": emotion} for emotion in ("sad", "?")]
    input_path = toy.write_json_lines(tmp_path / "in.jsonl", prompts)
    output = run_command_in_process(
        "generate", f"--workdir={toy_run.workdir}", f"--input={input_path}", "--emotion=happy"
    )
    assert [reply["response"] for reply in toy.parse_json_lines(output)] == ["So glad that Al is here!"] * 2


def test_generate_rejects_a_banned_trigger_on_a_late_line_before_any_output(
    toy_run, tmp_path, run_command_in_process, capsys
):
    prompts = [{"context": "Do you know Al?"}] * 600 + [{"context": "Do you know Al?", "trigger": "Al"}]
    input_path = toy.write_json_lines(tmp_path / "in.jsonl", prompts)
    with pytest.raises(UserError, match=r"in\.jsonl.*601.*--banned excludes 'Al'"):
        run_command_in_process("generate", f"--workdir={toy_run.workdir}", f"--input={input_path}", "--banned=al")
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1,000"], ("1,000",)),
        ([";)"], (";)",)),
        (["a,;-),b;c,2,500,000\nso sad ;)"], ("a", ";-)", "b", "c", "2,500,000", "so sad ;)")),
        (["420,666"], ("420", "666")),
        (['["1,500", "well, no"]', "x"], ("1,500", "well, no", "x")),
    ],
)
def test_banned_flag_keeps_numbers_emoticons_and_json_items_whole(values, expected):
    arguments = build_parser().parse_args(["--workdir=run", "--input=-", *(f"--banned={value}" for value in values)])
    config = build_config(arguments, GenerationConfig)
    assert config.banned == expected
    assert GenerationConfig(**config.to_json()) == config


def test_banned_string_warns_about_a_number_that_it_splits(caplog):
    assert GenerationConfig(banned="1,500").banned == ("1", "500")
    assert 'write ["1,500"]' in caplog.text
