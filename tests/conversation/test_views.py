"""The HTML of the chat page, in the cases that the browser tests do not reach."""

import re

import numpy as np

from emojax.conversation.views import render_heat_map, render_page
from tests.support.fake_chat_service import build_fake_reply


def test_page_selects_initial_emotion():
    html = render_page(["happy", "sad"], {}, initial_emotion="sad")
    assert re.findall(r'<option value="(\w*)" selected>', html) == ["sad"]


def test_heat_map_shows_turn_separators_and_mode_fractions():
    html = render_heat_map(build_fake_reply("Yes", ["One", "Two"], "happy").trace, is_truncated=False)
    assert re.findall(r'<th scope="col".*?>([^<]+)</', html) == ["One", "|", "Two"]
    assert 'title="25% copied, 75% generic, 0% emotional"><span class="generic">Yes</span>' in html


def test_heat_map_is_replaced_by_note_if_model_has_no_attention():
    trace = build_fake_reply("Yes", ["One"], "happy").trace._replace(attention=np.zeros((1, 1)))
    assert (
        render_heat_map(trace, is_truncated=False).strip() == "<p>This model does not attend to the conversation.</p>"
    )
