"""Reading WhatsApp's exported chats."""

import pytest

from emojax.errors import UserError
from tests.support.files import write_file
from tests.support.reading import get_texts, read_dialogues, read_texts

ANDROID = """\
3/1/24, 11:58\u202fAM - Ann changed the subject to "Plans: May"
3/1/24, 11:59\u202fAM - Ann: Two
lines: yes
3/1/24, 12:00\u202fPM - Bo: <Media omitted>
3/1/24, 12:00\u202fPM - Bo: This message was deleted
3/1/24, 1:00\u202fPM - Bo: Fine <3 <This message was edited>
3/2/24, 9:00\u202fAM - Ann: IMG-1.jpg (file attached)
Look
3/2/24, 9:00\u202fAM - Bo: Nice
"""
IOS = """\
[01.03.24, 11:58:00] Plans: \u200eMessages and calls are end-to-end encrypted.
[01.03.24, 11:59:00] Ann: Two
lines: yes
\u200e[01.03.24, 12:00:00] Bo: \u200eimage omitted
[01.03.24, 12:00:05] Bo: \u200eThis message was deleted.
[01.03.24, 13:00:00] Bo: Fine <3 \u200e<This message was edited>
\u200e[02.03.24, 09:00:00] Ann: Look \u200e<attached: 1.jpg>
[02.03.24, 09:00:01] Bo: Nice
"""


@pytest.mark.parametrize("content", [ANDROID, IOS], ids=["android", "ios"])
def test_read_whatsapp_dialogues_cuts_at_pauses_and_counts_dropped_messages(tmp_path, content):
    dialogues, dropped_counts = read_dialogues(write_file(tmp_path, "chat.txt", content))
    assert get_texts(dialogues) == [["Two\nlines: yes", "Fine <3"], ["Look", "Nice"]]
    assert [turn.speaker for turn in dialogues[0].turns] == ["ann", "bo"]
    assert dropped_counts == {"app_notice": 2, "non_text_message": 1, "non_text_message_part": 1}


@pytest.mark.parametrize("dates", [("01/03/2024", "02/03/2024"), ("03/01/2024", "03/02/2024")])
def test_read_whatsapp_dialogues_continues_past_midnight_with_ambiguous_dates(tmp_path, dates):
    content = f"{dates[0]}, 23:59 - Ann: Awake?\n{dates[1]}, 00:01 - Bo: Yes\n"
    assert read_texts(write_file(tmp_path, "chat.txt", content)) == [["Awake?", "Yes"]]


def test_read_whatsapp_dialogues_raises_for_inconsistent_dates(tmp_path):
    content = "13/03/2024, 09:00 - Ann: Hi\n03/14/2024, 09:00 - Bo: Hi\n"
    with pytest.raises(UserError, match="line 2: 03/14/2024"):
        read_texts(write_file(tmp_path, "chat.txt", content))
