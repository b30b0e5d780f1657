"""Parsing JSON records: pairs, parallel lists, labels, ids and splits."""

import math

import pytest

from emojax.data.dialogue import Turn
from emojax.errors import UserError
from tests.support.json_corpora import get_texts, read_json


def build_pairs(key, values):
    return [{"context": "a", "response": "b", key: value} for value in values]


@pytest.mark.parametrize(
    ("record", "expected_context"),
    [
        ({"instruction": "a", "input": "b"}, ["a b"]),
        ({"instruction": "a", "input": ""}, ["a"]),
        ({"instruction": "a", "input": math.nan, "source": "web"}, ["a"]),
        ({"instruction": "c", "input": None, "history": [["a", "b"]]}, ["a", "b", "c"]),
        ({"context": ["a", "b"], "question": "c"}, ["a", "b", "c"]),
        ({"context": ["a", "b"], "question": "b"}, ["a", "b"]),
        ({"history": [], "query": "a"}, ["a"]),
    ],
)
def test_pair_context_is_history_followed_by_question(tmp_path, record, expected_context):
    dialogues, _ = read_json(tmp_path, [record | {"output": "reply"}])
    assert get_texts(dialogues) == [[*expected_context, "reply"]]
    assert dialogues[0].reply_indices == [len(expected_context)]


@pytest.mark.parametrize("settings", [{"version": 1}, {"columns": "context=input"}])
def test_instruction_is_ignored_under_version_1_or_explicit_context(tmp_path, settings):
    dialogues, _ = read_json(tmp_path, [{"instruction": "a", "input": "b", "output": "c"}], **settings)
    assert get_texts(dialogues) == [["b", "c"]]


def test_parallel_lists_give_labels_and_speakers(tmp_path):
    dialogues, _ = read_json(tmp_path, [{"dialog": ["a", "b"], "emotions": ["Joy", None], "speaker": ["X", "Y"]}])
    assert dialogues[0].turns == (Turn("a", "joy", "x"), Turn("b", None, "y"))


def test_dailydialog_codes_are_named_and_mismatched_labels_are_counted(tmp_path):
    records = [{"dialog": ["a", "b"], "act": [1, 1], "emotion": codes} for codes in ([0, 4], [4])]
    dialogues, reader_context = read_json(tmp_path, records)
    labels = [[turn.emotion for turn in dialogue.turns] for dialogue in dialogues]
    assert labels == [["none", "happiness"], [None, None]]
    assert +reader_context.dropped_counts == {"mismatched_label_line": 1}


def test_object_of_lists_is_transposed(tmp_path):
    dialogues, _ = read_json(tmp_path, [{"turns": {"speaker": ["x", "y"], "utterance": ["a", "b"]}}])
    assert dialogues[0].turns == (Turn("a", None, "x"), Turn("b", None, "y"))


@pytest.mark.parametrize(
    ("values", "expected_labels"),
    [
        ([1, 1.0, "1.0", math.nan, "N/A", "None"], ["1", "1", "1", None, None, "none"]),
        ([0.83, 1.0, "-0.2"], [None] * 3),
    ],
)
def test_missing_values_and_scores_are_not_labels(tmp_path, values, expected_labels):
    dialogues, _ = read_json(tmp_path, build_pairs("sentiment", values))
    assert [dialogue.turns[1].emotion for dialogue in dialogues] == expected_labels


def test_score_after_integer_label_is_rejected_with_working_hint(tmp_path):
    records = build_pairs("sentiment", [1.0, 0.5])
    with pytest.raises(UserError, match=r"item 2.*score 0\.5.*`columns`=emotion="):
        read_json(tmp_path, records)
    dialogues, _ = read_json(tmp_path, records, columns="emotion=")
    assert [dialogue.turns[1].emotion for dialogue in dialogues] == [None, None]


def test_score_is_rejected_if_columns_names_its_key(tmp_path):
    with pytest.raises(UserError, match="not a label"):
        read_json(tmp_path, build_pairs("valence", [0.5]), columns="emotion=valence")


def test_record_keys_give_source_id_and_split(tmp_path):
    records = [
        {"context": "a", "response": "b", "conversation_id": 7.0, "split": "dev"},
        {"context": "a", "response": "b", "id": 8},
        {"conversation": ["a", "b"], "id": 9},
    ]
    dialogues, _ = read_json(tmp_path, records)
    assert [dialogue[-2:] for dialogue in dialogues] == [("7", "valid"), (None, None), ("9", None)]


def test_ecm_replies_share_source_id_only_within_one_post(tmp_path):
    dialogues, _ = read_json(tmp_path, [[[post, 0, 0], [["x", 1, 0], ["y", 2, 0]]] for post in ("a", "b")])
    first_id, second_id, third_id, fourth_id = (dialogue.source_id for dialogue in dialogues)
    assert first_id == second_id != third_id == fourth_id


def test_where_filters_and_counts_records(tmp_path):
    dialogues, reader_context = read_json(tmp_path, build_pairs("language", ["en", "fr", "fr"]), where="language=en")
    assert len(dialogues) == 1
    assert +reader_context.dropped_counts == {"excluded_row": 2}


def test_used_and_ignored_keys_are_recorded(tmp_path):
    _, reader_context = read_json(tmp_path, [{"messages": [{"role": "x", "content": "a", "rating": 1}], "tools": []}])
    assert reader_context.used_columns == {"messages": "turns", "role": "speaker", "content": "text"}
    assert reader_context.ignored_columns == {"rating", "tools"}
