"""The `banned` option, from its text to the replies."""

from types import SimpleNamespace

import numpy as np
import pytest

from emojax.errors import UserError
from emojax.inference.banned_phrases import PROFANITY, BannedPhrases
from emojax.inference.generation_config import GenerationConfig
from emojax.search.constraints import NO_TOKEN
from emojax.text.vocabulary import WordCounts, build_vocabulary

CONTEXT = "Do you know Zoë?"


def build_banned_phrases(words, items, **options):
    """Returns a vocabulary of `words`, and the `BannedPhrases` of `items` for it."""
    word_counts = WordCounts(dict.fromkeys(words, 2), {word: word for word in words})
    vocabulary = build_vocabulary(word_counts, 30, lexicon=(), **options)
    settings = SimpleNamespace(tokenizer="words", max_context_length=40)
    return vocabulary, BannedPhrases(SimpleNamespace(vocabulary=vocabulary, settings=settings), items)


def remove_padding(rows):
    return [row[row != NO_TOKEN].tolist() for row in rows if (row != NO_TOKEN).any()]


@pytest.mark.parametrize("style", ["best", "paper"])
def test_respond_allows_each_word_of_a_banned_phrase(responder, style):
    reply = responder.respond(CONTEXT, "anger", style=style, banned=["hate really", "now Zoë", "I hate"])
    assert reply.text == "I really hate Zoë now."


@pytest.mark.parametrize("phrase", ["really hate", "HATE zoë", "Zoë now."])
def test_greedy_search_avoids_a_phrase_of_generated_or_copied_words(responder, phrase):
    # With one hypothesis, filtering the finished replies would leave none.
    reply = responder.respond(CONTEXT, "anger", style="paper", beam_size=1, banned=[phrase])
    assert reply.text.startswith("I really")
    assert phrase.lower() not in reply.text.lower()


def test_nbest_all_raises_for_a_banned_trigger_before_it_is_iterated(responder):
    requests = [responder.request(CONTEXT)] * 1000 + [responder.request(CONTEXT, trigger="Zoë")]
    with pytest.raises(UserError, match="`banned` excludes 'Zoë'"):
        responder.respond_all(requests, banned=["zoë"])


def test_trigger_may_be_part_of_a_banned_phrase():
    _, banned = build_banned_phrases(["really", "hate", "tea"], ["really hate", "tea"])
    banned.validate_required_tokens("hate", ())
    with pytest.raises(UserError, match="excludes 'Tea'"):
        banned.validate_required_tokens("Tea", ())


@pytest.mark.parametrize("item", ["1,000", ";)"])
@pytest.mark.parametrize("is_list", [False, True])
def test_item_with_a_separator_bans_only_its_own_token(item, is_list):
    config = GenerationConfig(banned=[item] if is_list else item)
    vocabulary, banned = build_banned_phrases(["1,000", "1", "000", ";)", ";", ")"], config.banned)
    assert banned.encode_tokens(["Hi"]) == [vocabulary.ids[item]]
    assert banned.encode_phrases([["Hi"]]) is None


def test_word_of_several_subwords_is_banned_as_their_sequence():
    words = ["".join(pair) for pair in zip("abcdefgh" * 8, sorted("abcdefgh" * 8), strict=True)]
    vocabulary, banned = build_banned_phrases(words, ["Ab", "cd ef"], use_subwords=True)
    expected = [[vocabulary.ids[piece] for piece in vocabulary.split_into_subwords(p)] for p in (["ab"], ["cd", "ef"])]
    assert list(map(len, expected)) == [2, 4]
    assert banned.encode_tokens([]) == []
    assert remove_padding(banned.encode_phrases([[]])[0]) == expected


def test_array_shapes_do_not_depend_on_the_context():
    names = [f"name{letter}" for letter in "abcdefghijkl"]
    vocabulary, banned = build_banned_phrases(["hi"], [*names, *(f"hi {name}" for name in names)])
    contexts = [["hi"], ["hi", "NameB", "nameb"], names]
    assert len({banned.pad_token_ids([banned.encode_tokens(context)]).shape for context in contexts}) == 1
    assert len({banned.encode_phrases([context]).shape for context in contexts}) == 1

    phrase_ids = banned.encode_phrases(contexts)
    np.testing.assert_array_equal(phrase_ids[0], NO_TOKEN)
    assert remove_padding(phrase_ids[1]) == [[vocabulary.ids["hi"], len(vocabulary) + 1]]


def test_profanity_is_banned_by_id_or_masked_with_the_same_shape_for_every_context():
    vocabulary, banned = build_banned_phrases(["hi", "damn"], [PROFANITY])
    context = ["hi", "Damn", *(f"fuck{index}" for index in range(30)), "Zoë"]
    assert banned.mask_profanity(context) == ["hi", "Damn", *["<unknown>"] * 30, "Zoë"]
    assert banned.encode_tokens(context) == banned.encode_tokens(["hi"]) == [vocabulary.ids["damn"]]
    assert banned.encode_phrases([context]) is None
    assert banned.occur_in_text("What a shitshow.")
    assert not banned.occur_in_text("Profanity is rude.")
