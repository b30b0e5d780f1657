"""Which dialogues form one conversation, and that no conversation spans two splits."""

import random
from pathlib import Path

import pytest

from emojax.data.config import DataConfig
from emojax.data.conversation_identity import identify_conversations
from emojax.data.corpus_cache import load_corpus
from emojax.data.dialogue import Dialogue, Turn
from emojax.data.dialogue_hashes import DialogueHashes
from emojax.data.readers.format_detection import CorpusShard
from emojax.data.splits import read_splits
from tests.data.test_splits import count_dialogues, read_splits_from

INPUT_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "inputs"
GREETINGS = ["Hi", "Hello , how can I help you today ?"]
CLOSING_LINES = ["Anything else ?", "No , thanks .", "Have a nice day !"]


def build_turns(name, turn_count=6):
    return [f"turn {index} of talk{name}" for index in range(turn_count)]


def build_pair(texts, **fields):
    return Dialogue(tuple(map(Turn, texts)), first_reply_index=len(texts) - 1, **fields)


def cut_pairs(texts, step=1, window=100, **fields):
    """Returns a pair for every `step`th turn of `texts`, with at most `window` turns of context."""
    reply_indices = range(1, len(texts), step)
    return [build_pair(texts[max(0, index - window) : index + 1], **fields) for index in reply_indices]


def compute_ids(dialogues):
    hashes = DialogueHashes()
    for dialogue in dialogues:
        hashes.append_dialogue(dialogue)
    return identify_conversations(hashes).tolist()


def assert_conversations(conversations):
    """Asserts that the dialogues of each of `conversations` share an id that no other has."""
    ids = iter(compute_ids([dialogue for dialogues in conversations for dialogue in dialogues]))
    id_sets = [{next(ids) for _ in dialogues} for dialogues in conversations]
    assert [len(id_set) for id_set in id_sets] == [1] * len(conversations)
    assert len(set.union(*id_sets)) == len(conversations)


def read_shards(*shard_contents, **settings):
    """Returns the splits of one shard for each pair of a split name and dialogues."""
    shards = [
        CorpusShard(f"shard{index}", split, (), lambda _, dialogues=dialogues: iter(dialogues))
        for index, (split, dialogues) in enumerate(shard_contents)
    ]
    return read_splits(shards, DataConfig(**settings))


@pytest.mark.parametrize("seed", range(20))
def test_conversation_ids_and_splits_are_independent_of_record_order_and_pair_cutting(seed):
    rng = random.Random(seed)
    step = rng.randint(1, 3)
    window = rng.choice([max(step, 2), step + 2, 100])
    conversations = [build_turns(name, 2 + step * rng.randint(1, 5)) for name in range(40)]
    whole_dialogues = [Dialogue(tuple(map(Turn, texts))) for texts in conversations]
    pairs = [pair for texts in conversations for pair in cut_pairs(texts, step, window)]
    pairs += rng.sample(pairs, 10)
    rng.shuffle(pairs)

    def collect_assignments(dialogues):
        return {
            (dialogue.turns[0].tokens[-1], split, conversation_id)
            for split, dataset in read_shards((None, dialogues)).dialogues.items()
            for dialogue, conversation_id in zip(dataset, dataset.conversation_ids.tolist(), strict=True)
        }

    assignments = collect_assignments(pairs)
    assert len(assignments) == len({conversation_id for _, _, conversation_id in assignments}) == 40
    assert assignments == collect_assignments(pairs[::-1])
    if window > 2:  # otherwise the id is the hash of two final turns rather than three
        assert assignments == collect_assignments(whole_dialogues)


@pytest.mark.parametrize("seed", range(20))
def test_identify_conversations_is_independent_of_order_when_text_is_ambiguous(seed):
    rng = random.Random(seed)
    texts = [" ".join([f"w{index}"] * rng.randint(1, 9)) for index in range(rng.choice([4, 15, 60]))]
    dialogues = [
        pair
        for name in range(30)
        for pair in cut_pairs(
            rng.choices(texts, k=6), rng.randint(1, 2), rng.randint(1, 5), source_id=rng.choice([None, str(name)])
        )
    ]
    order = rng.sample(range(len(dialogues)), len(dialogues))
    ids = compute_ids(dialogues)
    assert compute_ids([dialogues[index] for index in order]) == [ids[index] for index in order]
    assert 2 * max(map(ids.count, ids)) <= len(ids)


@pytest.mark.parametrize("step", [1, 2])
def test_identify_conversations_separates_conversations_with_shared_greetings_and_closing_lines(step):
    conversations = [cut_pairs([*GREETINGS, *build_turns(name, 5), *CLOSING_LINES], step) for name in range(20)]
    greeting_pairs = [pairs.pop(0) for pairs in conversations]
    assert_conversations([greeting_pairs, *conversations])


def test_identify_conversations_does_not_join_windows_that_overlap_in_stock_phrase():
    first_windows = [[build_pair([f"question {name}", "One moment .", "Sure ."])] for name in range(40)]
    second_windows = [[build_pair(["One moment .", "Sure .", *build_turns(name, 2)])] for name in range(40)]
    assert_conversations(first_windows + second_windows)


def test_identify_conversations_joins_replies_to_one_post_but_not_to_generic_post():
    posts = [[build_pair([f"post {name}", f"reply {name} {index}"]) for index in range(6)] for name in range(10)]
    assert_conversations(posts + [[build_pair([text, f"reply {index}"])] for text in GREETINGS for index in range(200)])


def test_identify_conversations_joins_pairs_with_one_context_turn_or_truncated_first_turn():
    assert_conversations([cut_pairs(build_turns(name), window=1) for name in range(10)])
    conversations = [build_turns(name, 5) for name in range(10)]
    assert_conversations([[build_pair(texts[:4]), build_pair([texts[1][5:], *texts[2:]])] for texts in conversations])


def test_identify_conversations_divides_shared_greeting_among_source_ids():
    conversations = [[*GREETINGS, *build_turns(name, 4)] for name in range(20)]
    assert_conversations([cut_pairs(texts, 2, 1, source_id=str(name)) for name, texts in enumerate(conversations)])


def test_identify_conversations_ignores_source_id_of_whole_corpus():
    assert_conversations([[build_pair(build_turns(name, 2), source_id="1")] for name in range(20)])


def test_read_splits_does_not_join_equal_source_ids_of_different_shards():
    shards = [(split, [build_pair(build_turns(split + part, 2), source_id="1") for part in "ab"]) for split in "xy"]
    train = read_shards(*[(None, dialogues) for _, dialogues in shards]).dialogues["train"]
    first_id, second_id, third_id, fourth_id = train.conversation_ids.tolist()
    assert first_id == second_id != third_id == fourth_id


def test_read_splits_takes_only_splits_that_no_record_names_from_training():
    dialogues = [build_pair(build_turns(name, 2), split="test" if name < 3 else "train") for name in range(43)]
    assert count_dialogues(read_shards((None, dialogues))) == [38, 2, 3]


def test_read_splits_drops_held_out_pairs_inside_training_dialogues_unless_version_1_or_keep_overlap():
    train = [Dialogue(tuple(map(Turn, build_turns(name)))) for name in range(20)]
    test = [build_pair(texts) for texts in (build_turns(0)[:4], build_turns(1)[2:4], build_turns("new", 2))]
    shards = [("train", train), ("valid", []), ("test", test)]
    splits = read_shards(*shards)
    assert count_dialogues(splits) == [20, 0, 1]
    assert splits.dropped_counts == {"test_conversation_overlap": 2}
    assert splits.overlap_counts == {"valid": 0, "test": 2}
    assert count_dialogues(read_shards(*shards, keep_overlap=True)) == [20, 0, 3]
    assert count_dialogues(read_shards(*shards, reader_version=1)) == [20, 0, 3]


@pytest.mark.parametrize(
    ("name", "reader_version", "expected_count"),
    [("agent_pairs", 2, 61), ("same_ending", 2, 60), ("agent_pairs", 1, 159), ("same_ending", 1, 1)],
)
def test_read_splits_counts_conversations_by_reader_version(name, reader_version, expected_count):
    splits = read_splits_from(INPUT_DIRECTORY / f"{name}.jsonl", reader_version=reader_version)
    assert sum(len(set(dataset.conversation_ids.tolist())) for dataset in splits.dialogues.values()) == expected_count


def test_load_corpus_excludes_words_of_one_conversation_that_is_cut_into_pairs():
    vocabulary = load_corpus(DataConfig(data=str(INPUT_DIRECTORY / "agent_pairs.jsonl"))).vocabulary
    assert not {"zofia", "larkspur", "7391", "insulin"} & vocabulary.ids.keys()
    assert "lamp" in vocabulary.ids
