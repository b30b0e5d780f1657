"""Reading dialogues and prompts from JSON files."""

import json

import pytest

from emojax.data.dialogue import Turn
from emojax.data.readers.json_files import Prompt, read_prompts
from emojax.errors import UserError
from tests.support.files import read_texts_and_emotions, read_turns, write_file
from tests.support.json_corpora import get_texts, read_json

PAIR_LINE = '{"context": ["Hi"], "response": "Yes"}\n'


def test_lccc_lists_yield_unlabeled_dialogues(tmp_path):
    path = write_file(tmp_path, "lccc.json", json.dumps([["你 好", "好"], ["在 吗", "在", "嗯"]]))
    assert read_texts_and_emotions(path) == [
        [("你 好", None), ("好", None)],
        [("在 吗", None), ("在", None), ("嗯", None)],
    ]


@pytest.mark.parametrize(
    "document",
    [
        [[["你 好", 1], ["好", 5]], [["你 好", 1], ["滚", 4]]],
        [[["你 好", 1, 0], [["好", 5, 0], ["滚", 4, 0]]]],
    ],
    ids=["nlpcc", "ecm"],
)
def test_numeric_emotion_ids_yield_labeled_pairs(tmp_path, document):
    assert read_texts_and_emotions(write_file(tmp_path, "a.json", json.dumps(document))) == [
        [("你 好", "like"), ("好", "happy")],
        [("你 好", "like"), ("滚", "anger")],
    ]


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("a.jsonl", PAIR_LINE + '{"context": ["Hi"]', "line 2: not valid JSON"),
        ("a.jsonl", PAIR_LINE + '{"context": ["Hi"]}', 'line 2: "response" is missing'),
        ("a.jsonl", PAIR_LINE + '{"context": [1], "response": "a"}', 'line 2: "context" must contain strings'),
        ("a.jsonl", PAIR_LINE + '{"said": "Hi"}', 'line 2: expected either "context" or "turns"'),
        ("a.jsonl", PAIR_LINE + "3", "line 2: expected a JSON object"),
        ("a.jsonl", PAIR_LINE + "[" * 100_000, r"line 2: not valid JSON \(nested too deeply"),
        ("a.json", '[[["a", 1], ["b", 9]]]', "item 1: expected a text and an emotion id"),
    ],
    ids=["syntax", "no_response", "turn_type", "unknown_keys", "not_object", "deep_nesting", "emotion_id"],
)
def test_invalid_record_raises_error_with_location(tmp_path, file_name, content, message):
    with pytest.raises(UserError, match=f"{file_name}.*{message}"):
        read_turns(write_file(tmp_path, file_name, content))


def test_read_prompts_reads_each_option_key(tmp_path):
    record = {"context": "Hi", "label": "sad", "emotion_keyword": "cry", "Topic Keyword": "rain", "trigger": "today"}
    path = write_file(tmp_path, "a.jsonl", json.dumps(record))
    expected = Prompt(
        f"{path}, line 1", (Turn("Hi"),), emotion="sad", emotion_keyword="cry", topic_keyword="rain", trigger="today"
    )
    assert list(read_prompts(path)) == [expected]


def test_read_prompts_names_columns_only_in_hint(tmp_path):
    with pytest.raises(UserError, match='line 1: expected either "context" or "turns"') as exception_info:
        list(read_prompts(write_file(tmp_path, "a.jsonl", '{"said": "Hi"}')))
    assert "columns" not in exception_info.value.message.removeprefix(str(tmp_path))
    assert "`columns`" in exception_info.value.hint


@pytest.mark.parametrize(("content", "line_number"), [(f"{PAIR_LINE} \n{PAIR_LINE}", 2), (f"\n{PAIR_LINE * 2}", 1)])
def test_read_prompts_rejects_blank_line_before_a_record(tmp_path, content, line_number):
    with pytest.raises(UserError, match=f"line {line_number}: the line is blank"):
        list(read_prompts(write_file(tmp_path, "a.jsonl", content)))


def test_read_prompts_accepts_trailing_blank_lines(tmp_path):
    assert len(list(read_prompts(write_file(tmp_path, "a.jsonl", PAIR_LINE * 2 + "\n\n")))) == 2


def test_read_prompts_appends_instruction_to_history(tmp_path):
    path = write_file(tmp_path, "a.jsonl", json.dumps({"history": [["a", "b"]], "instruction": "c"}))
    assert [prompt.turns for prompt in read_prompts(path)] == [(Turn("a"), Turn("b"), Turn("c"))]


def test_document_keys_assign_splits(tmp_path):
    document = {"version": 1, "train": [["a", "b"]], "dev": [{"turns": ["c", "d"]}], "test": {"x": {"turns": ["e"]}}}
    dialogues, reader_context = read_json(tmp_path, document)
    assert get_texts(dialogues) == [["a", "b"], ["c", "d"], ["e"]]
    assert [dialogue.split for dialogue in dialogues] == ["train", "valid", "test"]
    assert reader_context.ignored_columns == {"version"}


def test_document_keys_are_source_ids_if_they_are_numbered(tmp_path):
    dialogues, _ = read_json(tmp_path, {"train_0": {"turns": ["a", "b"]}, "train_1": {"turns": ["c", "d"]}})
    assert [(dialogue.source_id, dialogue.split) for dialogue in dialogues] == [("train_0", None), ("train_1", None)]


def test_emorynlp_document_yields_one_dialogue_for_each_scene(tmp_path):
    utterances = [{"speakers": ["Ann", "Bob"], "transcript": "a", "emotion": "Mad"}]
    scenes = [{"scene_id": scene_id, "utterances": utterances} for scene_id in ("c1", "c2")]
    dialogues, _ = read_json(tmp_path, {"episodes": [{"scenes": scenes}]})
    assert [dialogue.source_id for dialogue in dialogues] == ["c1", "c2"]
    assert dialogues[0].turns == (Turn("a", "mad", "ann & bob"),)
