"""Settings files in YAML, as `--config` reads them."""

import pytest
import yaml

from emojax.errors import UserError
from emojax.runs.settings import resolve_new_settings
from emojax.training.settings_resolution import merge_config_file


@pytest.fixture
def read_yaml(tmp_path):
    def read_text(text, encoding="utf-8"):
        path = tmp_path / "study.yaml"
        path.write_bytes(text.encode(encoding))
        return merge_config_file(path, {})

    return read_text


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("learning_rate: 1e-3", "learning_rate", 0.001),
        ("Learning-Rate: '3E-4'  # quoted", "learning_rate", 0.0003),
        ("seed: 010", "seed", 10),
        ("vocab_size: 1e4", "vocab_size", 10_000),
        ("vocab_size: 16_000", "vocab_size", 16_000),
        ("copy: no", "copy", False),
        ("copy: OFF", "copy", False),
        ("copy: True", "copy", True),
        ("reply_role: no", "reply_role", "no"),
        ("reply_role: 007", "reply_role", "007"),
        ("data: 2024-01-02", "data", "2024-01-02"),
        ("data: >\n  chats.csv\n", "data", "chats.csv"),
        ("data:\n- a.csv\n- 1.10", "data", ["a.csv", "1.10"]),
        ("clip_norm: null", "clip_norm", None),
        ("clip_norm: none", "clip_norm", None),
        ("clip_norm:", "clip_norm", None),
        ("label_map: {joy: happy, no: off, fear: }", "label_map", "joy=happy,no=off,fear="),
        ("word_size: &size 64\nencoder_size: *size", "encoder_size", 64),
        ("---\nbackbone: t5\n...", "backbone", "t5"),
    ],
)
def test_value_has_the_type_of_its_setting(read_yaml, text, name, expected):
    actual = read_yaml(text)[name]
    assert actual == expected
    assert type(actual) is type(expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encoding_and_line_endings_do_not_change_the_values(read_yaml, encoding):
    assert read_yaml("reply_role: Zoë\r\nseed: 3\r\n", encoding) == {"reply_role": "Zoë", "seed": 3}


def test_settings_survive_a_round_trip_through_a_yaml_library(read_yaml):
    expected = resolve_new_settings({"preset": "paper", "data": ["a.csv", "b.csv"], "learning_rate": 1e-5})
    assert resolve_new_settings(read_yaml(yaml.safe_dump(expected.to_json()))) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("batch_size: 8\nseed: 1\nbatch-size: 16", "line 3: batch_size is set more than once"),
        ("label_map: {joy: a, joy: b}", "line 1: joy is set more than once"),
        ("batch_sise: 8", 'unknown setting "batch_sise"; did you mean batch_size'),
        ("training:\n  steps: 8", 'unknown setting "training"'),
        ("model:\n  name: ecm", "line 1: expected a single value; settings are not nested"),
        ("model: gpt", "`model` must be one of"),
        ("steps: 1:30", "`steps` must be of type int, not '1:30'"),
        ("steps: 2.5", "`steps` must be of type int, not '2.5'"),
        ("learning_rate: 0,001", "`learning_rate` must be of type float"),
        ("learning_rate: [0.1, 0.2]", "`learning_rate` must be of type float"),
        ("copy: maybe", "`copy` must be of type bool"),
        ("seed:", "`seed` must be of type int, not None"),
        ("data: !include other.yaml", "the YAML tag !include is not supported"),
        ("data: !join [a, b]", "the YAML tag !join is not supported"),
        ("seed: 1\n\tsteps: 2", "line 2: not valid YAML"),
        ("seed: 1\n---\nseed: 2", "line 2: not valid YAML .*single document"),
        ("", "must contain one YAML mapping"),
        ("seed=1", "must contain one YAML mapping"),
    ],
)
def test_invalid_file_is_rejected_with_its_name_and_the_cause(read_yaml, text, message):
    with pytest.raises(UserError, match=rf"study\.yaml.*{message}"):
        read_yaml(text)
