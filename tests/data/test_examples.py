"""Encoding dialogues as examples, and building batches."""

from emojax.data.config import DataConfig
from emojax.data.dialogue import Dialogue, Turn
from emojax.data.drop_reasons import DROP_REASON_DESCRIPTIONS, format_dropped_counts
from emojax.data.examples import encode_dialogues, join_turns
from emojax.text.vocabulary import END, PAD, TURN, UNKNOWN
from tests.support import tiny


def test_build_batch_gives_unknown_words_the_id_of_their_first_context_position():
    vocab_size = len(tiny.VOCABULARY)
    zork_id = vocab_size
    blip_id = vocab_size + 4
    batch = tiny.build_batch(
        [(["Zork likes zork", "blip"], "blip quux ZORK", "happy")], context_length=6, reply_length=5
    )
    assert batch.context.tolist() == [[zork_id, tiny.VOCABULARY.ids["likes"], zork_id, TURN, blip_id, PAD]]
    assert batch.reply.tolist() == [[blip_id, UNKNOWN, zork_id, END, PAD]]


def test_join_turns_skips_empty_turns_and_keeps_the_last_tokens():
    assert join_turns([["a", "b"], [], ["c"]], 3) == ["b", "<turn>", "c"]


def test_encode_dialogues_counts_dropped_replies_by_reason_code():
    turns = (
        Turn("i flew"),
        Turn("i love it", "happy"),
        Turn("i love it .", "happy"),
        Turn("i love it", "happy", confidence=0.4),
        Turn("i love it"),
        Turn("i love it", "fear"),
    )
    config = DataConfig(max_reply_length=3)
    encoded = encode_dialogues([Dialogue(turns)], tiny.VOCABULARY, ["anger", "happy"], config, min_confidence=0.5)
    assert encoded.count_emotions() == {"anger": 0, "happy": 1}
    expected_counts = {"reply_too_long": 1, "low_confidence": 1, "unlabeled_reply": 1, "untrained_label": 1}
    assert encoded.dropped_counts == expected_counts
    assert expected_counts.keys() <= DROP_REASON_DESCRIPTIONS.keys()


def test_format_dropped_counts_describes_reason_codes_and_omits_zero_counts():
    counts = {"empty_turn": 1200, "system_message": 0, "reply_too_long": 2}
    assert format_dropped_counts(counts) == "1,200 empty turns, 2 replies longer than `max_reply_length`"
    assert format_dropped_counts({"empty_turn": 0}) == "nothing"
