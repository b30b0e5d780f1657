"""Several corpora in the `data` setting."""

import json

import pytest

from emojax.data.config import DataConfig
from emojax.data.corpus_cache import load_corpus
from emojax.data.data_source import resolve_data_source
from emojax.data.labeling.annotation import annotate_corpus
from emojax.data.splits import read_splits
from emojax.errors import UserError
from tests.support import toy


def write_corpus(path, topic, emotion="happy", speakers=("ann", "bob"), text_key="text"):
    """Writes 60 dialogues of three turns as a table, with the conversation ids 0 to 59, and returns its path."""
    rows = [
        f"{index},{speakers[turn % 2]},I think that {topic} is the best {index} {turn},{emotion}\n"
        for index in range(60)
        for turn in range(3)
    ]
    path.write_text(f"dialogue_id,speaker,{text_key},emotion\n" + "".join(rows))
    return str(path)


def read_dialogues(data, **settings):
    config = DataConfig(data=data, **settings)
    return read_splits(resolve_data_source(config), config).dialogues


def get_texts(dialogues):
    return [[turn.text for turn in dialogue.turns] for dialogue in dialogues]


def test_each_corpus_keeps_its_own_splits_conversations_and_reply_role(tmp_path, toy_data):
    tea_path = write_corpus(tmp_path / "tea, hot.csv", "tea")
    rice_path = write_corpus(tmp_path / "rice.csv", "rice", speakers=("user", "assistant"))
    names = [tea_path, str(toy_data), rice_path]
    corpora = [read_dialogues(name) for name in names]
    for split, dialogues in read_dialogues(names).items():
        expected = [dialogue for corpus in corpora for dialogue in corpus[split]]
        assert get_texts(dialogues) == get_texts(expected)
        assert [dialogue.reply_indices for dialogue in dialogues] == [dialogue.reply_indices for dialogue in expected]
        assert len(set(dialogues.conversation_ids)) == sum(len(set(part[split].conversation_ids)) for part in corpora)


def test_held_out_dialogue_that_another_corpus_trains_on_is_dropped(tmp_path, toy_data):
    records = [*toy.generate_records(30, seed=2), *toy.generate_records(100, seed=9)]  # seed 2 is the toy test split
    other_path = str(toy.write_json_lines(tmp_path / "other.jsonl", records))
    names = [str(toy_data), other_path]
    merged = read_dialogues(names)
    train_texts = get_texts(merged["train"])
    assert not [texts for texts in get_texts(merged["test"]) if texts in train_texts]
    overlap_count = sum(texts in train_texts for texts in get_texts(read_dialogues(names, keep_overlap=True)["test"]))
    assert overlap_count >= 20
    assert load_corpus(DataConfig(data=names)).summary["left_out"]["test_overlap"] == overlap_count


def test_dialogue_in_two_corpora_counts_once_toward_the_vocabulary(tmp_path):
    shared_record = {"context": "My password is zebrafish", "response": "Noted", "emotion": "sad", "split": "train"}
    paths = [
        str(toy.write_json_lines(tmp_path / f"{seed}.jsonl", [shared_record, *toy.generate_records(50, seed)]))
        for seed in (0, 1)
    ]
    assert "zebrafish" in load_corpus(DataConfig(data=paths, min_dialogues=1)).vocabulary.ids
    assert "zebrafish" not in load_corpus(DataConfig(data=paths)).vocabulary.ids


def test_describe_reports_different_label_sets_until_they_are_mapped(tmp_path, run_command_in_process):
    tea_path = write_corpus(tmp_path / "tea, hot.csv", "tea")
    rice_path = write_corpus(tmp_path / "rice.csv", "rice", emotion="joy")
    output = run_command_in_process("describe", f"--data={tea_path}", f"--data={rice_path}")
    assert f"({tea_path} has happy; {rice_path} has joy). Merge synonyms with --label-map" in output

    flags = ["--data", tea_path, rice_path, "--label-map=joy=happy"]
    assert "Warning" not in run_command_in_process("describe", *flags)
    summary = json.loads(run_command_in_process("describe", *flags, "--json"))
    assert summary["corpora"][rice_path]["train_emotions"] == {"happy": 108}


def test_unlabeled_corpus_beside_a_labeled_one_requires_one_label_source(tmp_path):
    names = [write_corpus(tmp_path / "tea.csv", "tea"), write_corpus(tmp_path / "rice.csv", "rice", emotion="")]
    with pytest.raises(UserError, match=r"tea\.csv has labels, but .*rice\.csv has none; .*`labels`=model"):
        load_corpus(DataConfig(data=names))
    corpora = load_corpus(DataConfig(data=names, labels="model", min_confidence=0)).summary["corpora"]
    assert [corpus["train_examples"] for corpus in corpora.values()] == [108, 108]


def test_columns_and_where_apply_to_the_corpora_that_have_those_columns(tmp_path, toy_data):
    names = [write_corpus(tmp_path / "tea.csv", "tea", text_key="Zeile"), write_corpus(tmp_path / "rice.csv", "rice")]
    dialogues = read_dialogues([*names, str(toy_data)], columns="text=Zeile", where="emotion=happy")
    corpus_sizes = [mask.sum() for mask in dialogues["train"].compute_corpus_masks().values()]
    assert corpus_sizes[:2] == [54, 54]
    with pytest.raises(UserError, match="`where` has language=en, but no corpus"):
        read_dialogues(names, columns="text=Zeile", where="language=en")


def test_invalid_list_of_corpora_raises_an_error_that_names_the_cause(tmp_path, toy_data):
    path = write_corpus(tmp_path / "tea.csv", "tea")
    with pytest.raises(UserError, match=r"tea\.csv more than once"):
        read_dialogues([path, f"{tmp_path}/./tea.csv"])
    with pytest.raises(UserError, match="commas do not separate corpora"):
        read_dialogues(f"{path},chitchat")
    with pytest.raises(UserError, match=r"tea\.csv has no usable dialogue"):
        read_dialogues([str(toy_data), path], min_turns=4)
    with pytest.raises(UserError, match="`data` must be of type str, not 3"):
        DataConfig(data=[path, 3])
    with pytest.raises(UserError, match="label each in turn"):
        annotate_corpus(DataConfig(data=[path, "chitchat"]))


def test_settings_store_one_corpus_as_a_string_and_several_as_a_list():
    assert DataConfig(data=["a,b.csv"]).to_json()["data"] == "a,b.csv"
    config = DataConfig(data=["a,b.csv", "chitchat"])
    assert config.to_json()["data"] == ["a,b.csv", "chitchat"]
    assert DataConfig(**config.to_json()) == config
