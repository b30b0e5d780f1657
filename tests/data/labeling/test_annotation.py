"""Annotating a corpus, and the `label` command."""

import pytest

from emojax.data.config import DataConfig, ReadingConfig
from emojax.data.corpus_cache import load_corpus
from emojax.data.labeling.annotation import annotate_corpus
from emojax.errors import UserError
from tests.support import toy

GERMAN_REPLIES = [
    ("Das freut mich sehr", "froh"),
    ("Das ist traurig", "traurig"),
    ("Ich bin not traurig", "trotzig"),
    ("Morgen kommt der Zug", "sachlich"),
]


def build_german_records(record_count):
    records = []
    for index in range(record_count):
        text, label = GERMAN_REPLIES[index % len(GERMAN_REPLIES)]
        records.append({"context": "Frage", "response": f"{text} {index}", "emotion": label})
    return records


def annotate_records(directory, records, labeled_count):
    """Returns the annotated turns of `records`, of which only the first `labeled_count` keep their labels."""
    unlabeled_records = [record | {"emotion": None} for record in records[labeled_count:]]
    path = toy.write_json_lines(directory / "a.jsonl", records[:labeled_count] + unlabeled_records)
    return annotate_corpus(ReadingConfig(data=str(path)))[None]


def test_annotate_corpus_keeps_existing_labels_and_trains_on_them_for_other_replies(tmp_path):
    records = build_german_records(60)
    records[0]["emotion"] = "traurig"  # an existing label is kept, even if it contradicts the others
    replies = annotate_records(tmp_path, records, labeled_count=24)[1::2]
    assert [reply.emotion for reply in replies] == [record["emotion"] for record in records]
    assert [reply.label_source for reply in replies] == ["data"] * 24 + ["model"] * 36
    assert all(0.25 < reply.confidence < 1 for reply in replies[24:])


def test_annotate_corpus_reports_label_counts_when_too_few_turns_are_labeled(tmp_path):
    with pytest.raises(UserError, match="at least 3 turns each, but the data has 2 froh, 1 traurig, 1 trotzig, 1 sach"):
        annotate_records(tmp_path, build_german_records(8), labeled_count=5)


def test_label_command_preserves_splits_and_examples(toy_data, tmp_path, run_command_in_process):
    stdout = run_command_in_process("label", f"--data={toy_data}", f"--output={tmp_path / 'out.csv'}", "--labels=model")
    output_directory = tmp_path / "out"
    assert stdout == f"{output_directory}\n"

    # The bundled classifier agrees with all labels of the toy corpus.
    annotated_corpus = load_corpus(DataConfig(data=str(output_directory)))
    original_corpus = load_corpus(DataConfig(data=str(toy_data)))
    assert annotated_corpus.fingerprint == original_corpus.fingerprint


def test_label_command_names_its_flag_when_output_suffix_is_unsupported(tmp_path, run_command_in_process):
    with pytest.raises(UserError, match="--output must end in one of"):
        run_command_in_process("label", f"--output={tmp_path / 'out.txt'}")
