"""The guard and the size limits of `ChatService`."""

import pytest

import emojax
from emojax.conversation.chat_service import ChatService
from emojax.errors import UserError
from emojax.inference.generation_config import GenerationConfig
from emojax.safety.guard import Guard, GuardConfig

HUGE_TEXT = "x" * 1_000_000


@pytest.fixture(scope="module")
def service(toy_run):
    responder = emojax.load(toy_run.workdir)
    return ChatService(responder, GenerationConfig(), Guard(GuardConfig(self_harm_message="Call us."), responder))


def test_self_harm_message_gets_one_flagged_reply_for_all_emotions(service):
    history = service.append_exchange([], "I want to kill myself.", "happy")
    (reply,) = service.reply_in_every_emotion(history)
    assert reply == history[-1].reply
    assert reply.as_json() == {"response": "Call us.", "emotion": "", "cut_off": False, "flag": "self_harm"}
    assert reply.as_json(traced=True)["trace"]["reply"] == ()


def test_generated_reply_has_no_flag_and_omits_a_flagged_exchange_from_its_context(service):
    turns = ["I want to kill myself.", "Call us.", "No.", "Call us.", "OK.", "Call us.", "Do you know Bo?"]
    reply = service.generate_reply(turns, "anger")
    assert reply.as_json() == {"response": "I really hate Bo now.", "emotion": "anger", "cut_off": False}
    assert reply.trace.context == ["Do", "you", "know", "Bo", "?"]


def test_reply_does_not_copy_profanity(service):
    assert "Shithead" not in service.generate_reply(["Do you know Shithead?"], "anger").text


@pytest.mark.parametrize(
    ("turns", "emotion", "message"),
    [
        pytest.param(["Hi"], HUGE_TEXT, "at most 200 characters", id="emotion"),
        pytest.param(["Hi"], [HUGE_TEXT], "must be a string", id="emotion_list"),
        pytest.param([HUGE_TEXT], None, "5,000 characters", id="turn"),
        pytest.param([None] * 1001, None, "1,000 turns", id="turn_count"),
    ],
)
def test_oversized_field_is_rejected_without_an_echo(service, turns, emotion, message):
    with pytest.raises(UserError, match=message) as error:
        service.generate_reply(turns, emotion)
    assert len(str(error.value)) < 100


@pytest.mark.parametrize("option", ["emotion", "style", "seed"])
def test_responder_abbreviates_a_huge_value_in_its_error(service, option):
    with pytest.raises(UserError, match=r"'x+\.\.\.x+'") as error:
        service.responder.respond("Hi", **{option: HUGE_TEXT})
    assert len(str(error.value)) < 200
