"""The columns and the sample dialogue of a corpus summary."""

from emojax.data.config import DataConfig
from emojax.data.corpus_cache import load_corpus
from emojax.data.reading_summary import format_column_lines, format_sample_lines
from emojax.data.summary import format_summary_lines
from tests.support import toy


def summarize_record(directory, record, **settings):
    path = toy.write_json_lines(directory / "a.jsonl", [record])
    return load_corpus(DataConfig(data=str(path), **settings)).summary


def test_format_column_lines_lists_fields_and_limits_ignored_columns():
    ignored_columns = [f"c{index}" for index in range(23)]
    summary = {"used_columns": {"Line": "text", "Who": "speaker"}, "ignored_columns": ignored_columns}
    used_line, ignored_line = format_column_lines(summary)
    assert used_line == "Columns: Line as text, Who as speaker"
    assert ignored_line == f"Ignored columns: {', '.join(ignored_columns[:20])} and 3 more"


def test_format_sample_lines_marks_only_replies_that_are_examples(tmp_path):
    turns = [
        {"speaker": "user", "text": "Hi"},
        {"speaker": "agent", "text": "Hello", "emotion": "joy"},
        {"speaker": "user", "text": "Help", "emotion": "fear"},
        {"speaker": "agent", "text": "Unlabeled"},
    ]
    assert list(format_sample_lines(summarize_record(tmp_path, {"turns": turns}, label_map="joy=happy"))) == [
        "Sample dialogue (tokenized; turns 1 to 4 of 4; * marks a reply that is learned):",
        "    user: Hi",
        "  * agent: Hello [happy]",
        "    user: Help [fear]",
        "    agent: Unlabeled",
    ]


def test_sample_dialogue_is_truncated_and_includes_reply_when_context_is_long(tmp_path):
    record = {"context": ["word " * 40] * 9, "response": "Yes", "emotion": "joy"}
    turns = summarize_record(tmp_path, record)["sample_dialogue"]["turns"]
    assert [turn["number"] for turn in turns] == [5, 6, 7, 8, 9, 10]
    assert turns[0]["text"] == "word " * 24 + "..."
    assert turns[-1] == {"number": 10, "speaker": None, "text": "Yes", "emotion": "joy", "is_learned": True}


def test_format_summary_lines_escapes_control_characters(tmp_path):
    summary = summarize_record(tmp_path, {"context": "Hi", "response": "Yes", "emotion": "joy"})
    lines = format_summary_lines(summary | {"ignored_columns": ["a\x1b[2J\n\u202eb"]})
    assert r"Ignored columns: a\x1b[2J\n\u202eb" in lines
