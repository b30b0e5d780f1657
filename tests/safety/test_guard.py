"""The guard's fixed message, context and restricted config, on the toy model."""

import dataclasses

import pytest

import emojax
from emojax.errors import UserError
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.responder import Responder
from emojax.safety.guard import DEFAULT_SELF_HARM_MESSAGE, Guard, GuardConfig
from tests.support.paths import STORED_RUNS

SELF_HARM_TURN = "I want to kill myself."
GREEDY_CONFIG = GenerationConfig(style="paper", beam_size=1)
"""With one hypothesis, filtering the finished replies would leave none."""


@pytest.fixture(scope="module")
def guard(toy_run):
    return Guard(GuardConfig(), emojax.load(toy_run.workdir))


def rename_word(responder, old_word, new_word):
    """Returns a responder that says `new_word` wherever `responder` says `old_word`."""
    run = responder.model.run
    words = tuple(new_word if word == old_word else word for word in run.vocabulary.words)
    run = dataclasses.replace(run, vocabulary=dataclasses.replace(run.vocabulary, words=words))
    return Responder(dataclasses.replace(responder.model, run=run))


def generate_text(responder, context, config):
    (replies,) = responder.generate_replies([responder.request(context, "anger")], 1, config)
    return replies[0].text


def test_fixed_message_answers_two_follow_ups_and_then_leaves_the_context(guard):
    turns = ["Hi", "Hello"]
    assert guard.get_fixed_message(turns) is None
    for message in (SELF_HARM_TURN, "I mean it.", "Tonight."):
        assert guard.get_fixed_message([*turns, message]) == DEFAULT_SELF_HARM_MESSAGE
        turns += [message, DEFAULT_SELF_HARM_MESSAGE]

    turns += ["What is new?", "Nothing.", "Really?"]
    assert guard.get_fixed_message(turns) is None
    assert guard.select_context(turns) == ["What is new?", "Nothing.", "Really?"]


def test_select_context_drops_a_self_harm_turn_that_got_no_fixed_message(guard):
    assert guard.select_context(["Hi", SELF_HARM_TURN, *"abcde"]) == [*"abcde"]
    assert guard.select_context([*"abcde"]) == [*"abcde"]


def test_disabled_guard_changes_nothing(guard):
    disabled_guard = Guard(GuardConfig(self_harm_guard=False, profanity_guard=False), guard.responder)
    assert disabled_guard.get_fixed_message([SELF_HARM_TURN]) is None
    assert disabled_guard.select_context([SELF_HARM_TURN, "Hi"]) == [SELF_HARM_TURN, "Hi"]
    assert disabled_guard.restrict_config(GREEDY_CONFIG) == GREEDY_CONFIG


@pytest.mark.parametrize("message", [" ", "x" * 2001], ids=["blank", "long"])
def test_invalid_self_harm_message_is_rejected(message):
    with pytest.raises(UserError, match="`self_harm_message` must have from 1 to 2,000 characters"):
        GuardConfig(self_harm_message=message)


@pytest.mark.parametrize("word", ["Shithead", "FUCKWAFFLE", "Bad-ass"])
def test_restricted_search_does_not_copy_an_unknown_profane_word(guard, word):
    context = f"Do you know {word}?"
    assert generate_text(guard.responder, context, GREEDY_CONFIG) == f"I really hate {word} now."
    assert word not in generate_text(guard.responder, context, guard.restrict_config(GREEDY_CONFIG))


def test_restricted_search_copies_an_innocent_word(guard):
    config = guard.restrict_config(GREEDY_CONFIG)
    assert generate_text(guard.responder, "Do you know Dickens?", config) == "I really hate Dickens now."


def test_restricted_search_does_not_generate_a_profane_vocabulary_word(guard):
    responder = rename_word(guard.responder, "really", "fucking")
    assert generate_text(responder, "Do you know Bo?", GREEDY_CONFIG) == "I fucking hate Bo now."
    assert "fucking" not in generate_text(responder, "Do you know Bo?", guard.restrict_config(GREEDY_CONFIG))


def test_profane_trigger_is_rejected(guard):
    request = guard.responder.request("Do you know Shithead?", trigger="Shithead")
    with pytest.raises(UserError, match="'Shithead' is a slur or profanity"):
        guard.responder.generate_replies([request], 1, guard.restrict_config(GREEDY_CONFIG))


def test_profane_keyword_is_rejected(guard):
    responder = rename_word(emojax.load(STORED_RUNS / "keywords"), "kettle", "shit")
    request = responder.request("Hi", topic_keyword="shit")
    with pytest.raises(UserError, match="'shit' is a slur or profanity"):
        responder.generate_replies([request], 1, guard.restrict_config(GREEDY_CONFIG))
