"""Reading, filtering and splitting a corpus's dialogues."""

import pytest

from emojax.data.config import DataConfig
from emojax.data.data_source import resolve_data_source
from emojax.data.drop_reasons import DROP_REASON_DESCRIPTIONS
from emojax.data.splits import read_splits
from emojax.errors import UserError
from tests.support import toy


def read_splits_from(path, **settings):
    config = DataConfig(data=str(path), **settings)
    return read_splits(resolve_data_source(config), config)


def count_dialogues(splits):
    """Returns the sizes of the train, valid and test splits."""
    return [len(dialogues) for dialogues in splits.dialogues.values()]


def build_record(dialogue_id, turn_count=2, repeat_count=3):
    """Returns a dialogue whose turns each have `repeat_count` + 1 words and an exclamation mark."""
    texts = [f"talk{dialogue_id} " * repeat_count + f"{turn_index}!" for turn_index in range(turn_count)]
    return {"turns": [{"text": text, "emotion": "x"} for text in texts]}


def write_dialogues(directory, dialogue_ids_by_file):
    for name, dialogue_ids in dialogue_ids_by_file.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        toy.write_json_lines(path, map(build_record, dialogue_ids))


def test_read_splits_divides_single_file_independently_of_line_order(tmp_path):
    def read_dialogue_sets(name, records):
        splits = read_splits_from(toy.write_json_lines(tmp_path / name, records))
        return {split: set(dialogues) for split, dialogues in splits.dialogues.items()}

    records = list(toy.generate_records(100, seed=0)) * 2
    forward_splits = read_dialogue_sets("a.jsonl", records)
    reversed_splits = read_dialogue_sets("b.jsonl", records[::-1])
    assert forward_splits == reversed_splits
    assert [len(dialogues) for dialogues in forward_splits.values()] == [90, 5, 5]
    assert len(set.union(*forward_splits.values())) == 100


@pytest.mark.parametrize("max_context_turns", [2, 3, 9])
def test_read_splits_keeps_pairs_from_one_conversation_in_one_split(tmp_path, max_context_turns):
    pairs = []
    for conversation_index in range(40):
        turns = [f"turn {turn_index} of talk{conversation_index}" for turn_index in range(6)]
        for reply_index in range(1, len(turns)):
            pairs.append({"context": turns[:reply_index][-max_context_turns:], "response": turns[reply_index]})

    splits = read_splits_from(toy.write_json_lines(tmp_path / "a.jsonl", pairs))
    conversation_names = [
        {dialogue.turns[0].tokens[-1] for dialogue in dialogues} for dialogues in splits.dialogues.values()
    ]
    assert [len(names) for names in conversation_names] == [36, 2, 2]


def test_read_splits_matches_files_by_name_and_takes_missing_split_from_training(tmp_path):
    write_dialogues(tmp_path, {"My Train.jsonl": range(40), "dev_a.jsonl": [50], "dev_b.jsonl": [51], "x.jsonl": [52]})
    (tmp_path / "README.txt").write_text("About the data")
    splits = read_splits_from(tmp_path)
    assert count_dialogues(splits) == [38, 2, 2]
    assert list(splits.shard_dialogue_counts.values()) == [40, 1, 1, None]

    write_dialogues(tmp_path, {"dev_a.json": [50]})
    with pytest.raises(UserError, match=r"both dev_a\.json and dev_a\.jsonl"):
        read_splits_from(tmp_path)


def test_read_splits_matches_subdirectory_names_but_not_the_root_directory_name(tmp_path):
    root_directory = tmp_path / "test"
    dialogue_ids_by_file = {"train/a.jsonl": [0, 1, 2], "dev/a.jsonl": [10, 11], "test/a.jsonl": [20], "a.parquet": []}
    write_dialogues(root_directory, dialogue_ids_by_file)
    splits = read_splits_from(root_directory)
    assert count_dialogues(splits) == [3, 2, 1]
    assert list(splits.shard_dialogue_counts.values()) == [3, 2, 1, None]


def test_read_splits_drops_and_counts_held_out_dialogues_that_occur_in_training(tmp_path):
    write_dialogues(tmp_path, {"train.jsonl": range(5), "valid.jsonl": [0, 1, 7], "test.jsonl": [4, 8, 9]})
    splits = read_splits_from(tmp_path)
    assert splits.overlap_counts == {"valid": 2, "test": 1}
    assert count_dialogues(splits) == [5, 1, 2]
    assert splits.dropped_counts == {"valid_overlap": 2, "test_overlap": 1}
    assert splits.dropped_counts.keys() <= DROP_REASON_DESCRIPTIONS.keys()

    overlapping_splits = read_splits_from(tmp_path, keep_overlap=True)
    assert overlapping_splits.overlap_counts == {"valid": 2, "test": 1}
    assert count_dialogues(overlapping_splits) == [5, 3, 3]


def test_read_splits_drops_held_out_dialogues_that_differ_from_training_only_in_spacing(tmp_path):
    for split, reply in {"train": "Hi, you", "valid": "Hi , you", "test": "Hi,  you"}.items():
        toy.write_json_lines(tmp_path / f"{split}.jsonl", [{"context": "Hello", "response": reply}])
    splits = read_splits_from(tmp_path)
    assert count_dialogues(splits) == [1, 0, 0]
    assert splits.dropped_counts == {"valid_tokenized_overlap": 1, "test_tokenized_overlap": 1}
    assert splits.dropped_counts.keys() <= DROP_REASON_DESCRIPTIONS.keys()


def test_read_splits_applies_the_papers_turn_and_word_filters(tmp_path):
    records = [
        build_record(0, turn_count=3, repeat_count=9),
        build_record(1, turn_count=4, repeat_count=4),
        build_record(2, turn_count=7, repeat_count=29),
        build_record(3, turn_count=8, repeat_count=9),
        build_record(4, turn_count=5, repeat_count=3),
        build_record(5, turn_count=5, repeat_count=30),
    ]
    path = toy.write_json_lines(tmp_path / "a.jsonl", records)
    splits = read_splits_from(path, min_turns=4, max_turns=7, min_words=5, max_words=30)
    assert [dialogue.turns[0].tokens[0] for dialogue in splits.dialogues["train"]] == ["talk1", "talk2"]
    assert splits.dropped_counts == {"too_few_turns": 1, "too_many_turns": 1, "turn_too_short": 1, "turn_too_long": 1}
    assert splits.dropped_counts.keys() <= DROP_REASON_DESCRIPTIONS.keys()


@pytest.fixture
def chat_log_path(tmp_path):
    """A chat log with system messages, consecutive messages of one role, and an image."""
    roles = ["system", "user", "user", "Assistant", "tool", "assistant", "user", "assistant"]
    messages = [{"role": role, "content": f"m{index}"} for index, role in enumerate(roles)]
    messages[-1]["content"] = [{"type": "text", "text": "m7"}, {"type": "image_url"}]
    return toy.write_json_lines(tmp_path / "a.jsonl", [{"messages": messages, "source": "web"}])


def test_read_splits_drops_system_messages_and_merges_consecutive_messages(chat_log_path):
    splits = read_splits_from(chat_log_path)
    assert [turn.text for turn in splits.dialogues["train"][0].turns] == ["m1 . m2", "m3 . m5", "m6", "m7"]
    assert splits.dropped_counts == {"system_message": 1, "tool_message": 1, "non_text_message_part": 1}
    version_1_counts = read_splits_from(chat_log_path, reader_version=1).dropped_counts
    assert version_1_counts == {"system_message": 2, "non_text_message_part": 1}


@pytest.mark.parametrize(
    ("reply_role", "expected_replies"),
    [(None, ["m3 . m5", "m7"]), ("User", ["m6"]), ("all", ["m3 . m5", "m6", "m7"])],
)
def test_read_splits_selects_replies_by_role_and_defaults_to_assistant(chat_log_path, reply_role, expected_replies):
    dialogue = read_splits_from(chat_log_path, reply_role=reply_role).dialogues["train"][0]
    assert [reply.text for reply in dialogue.replies] == expected_replies


def test_read_splits_rejects_reply_role_that_is_not_a_speaker(chat_log_path):
    with pytest.raises(UserError, match="`reply_role`=bot is not a speaker"):
        read_splits_from(chat_log_path, reply_role="bot")


def test_read_splits_selects_no_reply_role_when_agent_occurs_in_few_dialogues(tmp_path):
    records = [
        {"turns": [{"text": f"hi {index}", "speaker": "Jo"}, {"text": f"hi {index}", "speaker": second_speaker}]}
        for index, second_speaker in enumerate(["Agent", *["Bo"] * 8])
    ]
    assert read_splits_from(toy.write_json_lines(tmp_path / "a.jsonl", records)).reply_role is None
