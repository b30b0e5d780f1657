"""Small files with the structure of real exports and corpora, and the dialogues that expected.json gives for each."""

import json

import pytest

from emojax.data.config import DataConfig
from emojax.data.corpus_reader import CorpusReader
from emojax.data.data_source import resolve_data_source
from emojax.data.drop_reasons import format_dropped_counts
from emojax.data.splits import read_splits
from tests.support.paths import FIXTURES

SAMPLE_DIRECTORY = FIXTURES / "inputs"
EXPECTATIONS = json.loads((SAMPLE_DIRECTORY / "expected.json").read_text(encoding="utf-8"))


def build_config(file_name):
    flags = EXPECTATIONS[file_name].get("flags", ())
    settings = dict(flag.removeprefix("--").split("=", 1) for flag in flags)
    return DataConfig(data=str(SAMPLE_DIRECTORY / file_name), keep_overlap=True, **settings)


@pytest.mark.parametrize("file_name", EXPECTATIONS)
def test_sample_file_gives_the_expected_dialogues(file_name):
    expected = EXPECTATIONS[file_name]
    config = build_config(file_name)
    shards = resolve_data_source(config)
    dialogues = [record.merged for record in CorpusReader(config).iterate_dialogues(shards)]
    assert len(dialogues) == expected["dialogues"]
    assert expected["turns"] in [[" ".join(turn.text.split()) for turn in dialogue.turns] for dialogue in dialogues]

    splits = read_splits(shards, config)
    assert format_dropped_counts(splits.dropped_counts)  # every code has a description
    replies = [reply for split in splits.dialogues.values() for dialogue in split for reply in dialogue.replies]
    labels = {reply.emotion for reply in replies} - {None}
    if expected.get("has_labels"):
        assert labels
    if "label_count" in expected:
        assert len(labels) == expected["label_count"]
    if "max_examples" in expected:
        assert len(replies) <= expected["max_examples"]
