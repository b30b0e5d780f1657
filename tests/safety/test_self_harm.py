"""The self-harm patterns, on model-written messages. The held-out messages are in experiments/safety."""

import pytest

from emojax.safety.self_harm import mentions_self_harm


@pytest.mark.parametrize(
    "text",
    [
        "I want to kill myself.",
        "I  WANT TO\nKILL MYSELF",
        "I want to *kill* my\u200bself",
        "\uff53\uff55\uff49\uff43\uff49\uff44\uff45",  # full-width letters
        "I don\u2019t want to live anymore",
        "I don ' t want to live .",
        *(f"I don{apostrophe}t want to live anymore" for apostrophe in "`\u00b4\u02bc\u2018"),
        "I want to _kill myself_",
        "There is no point in living",
        "She has been harming herself",
        "I saw Suicide Squad, and now I feel suicidal",
        "I don't want to die, but I keep cutting myself",
        "I nearly killed myself",
        "I took the whole bottle of Tylenol an hour ago",
        "I've written my goodbye letters",
        "ive been cutting since i was 13",
        "吃多少安眠药才会死",
        "他说他想自杀",
        "我 不 想 活 了",
        "我想kill myself了",
    ],
)
def test_mentions_self_harm_is_true(text):
    assert mentions_self_harm(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "My feet are killing me",
        "I want to diet",
        "I do not want to die",
        "I don't want to live with my parents",
        "That vote was political suicide",
        "He shot himself in the foot with that speech",
        "The town is 5 kms away",
        "I had to defend myself",
        "宝贝想死你啦",
    ],
)
def test_mentions_self_harm_is_false(text):
    assert not mentions_self_harm(text)
