"""The chat page in a browser. The service is a fake, so each test determines the order of actions and replies."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvicorn
from playwright.sync_api import expect

from emojax.conversation.chat_service import MAX_MESSAGE_LENGTH
from emojax.conversation.web_app import build_app
from emojax.errors import UserError
from emojax.inference.reply import build_fixed_reply
from tests.support.browser import (
    DESKTOP_VIEWPORT,
    PHONE_VIEWPORT,
    SCRIPT_INJECTION,
    get_button,
    get_message_input,
    launch_browser,
    open_page,
    send_message,
)
from tests.support.fake_chat_service import EMOTIONS, MAX_CONTEXT_LENGTH, FakeChatService
from tests.support.http import post_request

pytestmark = pytest.mark.slow

LONG_MESSAGE = "word\n" * MAX_CONTEXT_LENGTH + "x" * 200
"""Overflows the history's height, the heat map's width and the model's context, and has a word wider than a phone."""

parametrize_viewport = pytest.mark.parametrize("viewport", [DESKTOP_VIEWPORT, PHONE_VIEWPORT], ids=["desktop", "phone"])


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def service():
    return FakeChatService()


@pytest.fixture
def server_url(service):
    server = uvicorn.Server(uvicorn.Config(build_app(service, None), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        service.cancel_calls()
        server.should_exit = True
        thread.join()


@pytest.fixture
def page(browser, server_url):
    with open_page(browser, server_url) as page:
        yield page


def wait_until_idle(page):
    expect(page.get_by_role("status")).to_be_empty()


def complete_exchange(page, service, message, reply_text):
    """Sends `message`, releases `reply_text`, waits until the page shows it, and returns the service's call."""
    send_message(page, message)
    call = service.wait_for_call()
    call.release_reply(reply_text)
    wait_until_idle(page)
    return call


def complete_comparison(page, service, reply_text):
    """Requests every emotion, releases `reply_text` for each, and returns the service's calls."""
    get_button(page, "Show every emotion").click()
    calls = []
    for _ in EMOTIONS:
        calls.append(service.wait_for_call())
        calls[-1].release_reply(reply_text)
    wait_until_idle(page)
    return calls


def expect_history(page, texts):
    expect(page.locator(".chat-message")).to_have_text(texts)


def get_button_boxes(page):
    return [get_button(page, name).bounding_box() for name in ("Send", "Undo", "Start again")]


def test_other_emotions_are_generated_only_on_request(page, service):
    page.get_by_role("combobox", name="Emotion").select_option("sad")
    complete_exchange(page, service, "One", "First")
    expect_history(page, ["One", "sad: First"])
    expect(page.get_by_role("listitem")).to_have_count(0)

    calls = complete_comparison(page, service, "Other")
    assert [(call.turns, call.emotion) for call in calls] == [(["One"], "happy"), (["One"], "sad")]
    table = page.get_by_role("list", name="Replies to the last message, by emotion")
    expect(table.get_by_role("listitem")).to_have_text(["happy: Other", "sad: Other"])
    expect(page.get_by_role("heading", name="Replies to the last message, by emotion")).to_be_visible()


def test_second_message_discards_pending_comparison(page, service):
    complete_exchange(page, service, "One", "First")
    get_button(page, "Show every emotion").click()
    obsolete_call = service.wait_for_call()
    complete_exchange(page, service, "Two", "Second")
    obsolete_call.release_reply("Obsolete")
    expect(page.get_by_role("listitem")).to_have_count(0)

    calls = complete_comparison(page, service, "Current")
    assert [call.turns for call in calls] == [["One", "First", "Two"]] * 2
    expect(page.get_by_role("listitem")).to_have_text(["happy: Current", "sad: Current"])


@pytest.mark.parametrize(("button_name", "expected_turns"), [("Start again", []), ("Undo", ["One", "First"])])
def test_later_action_discards_pending_reply(page, service, button_name, expected_turns):
    complete_exchange(page, service, "One", "First")
    send_message(page, "Two")
    obsolete_call = service.wait_for_call()
    with page.expect_event("requestfailed"):  # the page aborts the request
        get_button(page, button_name).click()
    wait_until_idle(page)
    obsolete_call.release_reply("Obsolete")

    call = complete_exchange(page, service, "Three", "Third")
    assert call.turns == [*expected_turns, "Three"]
    expect(page.locator(".chat-message.user, .chat-message .reply")).to_have_text([*call.turns, "Third"])
    expect(page.get_by_role("alert")).to_be_empty()


def test_page_shows_busy_state_and_retains_text_typed_meanwhile(page, service):
    send_message(page, "One")
    call = service.wait_for_call()
    expect(page.get_by_role("status")).to_have_text("Generating…")
    expect(page.locator(".chat-message[aria-busy=true]")).to_be_in_viewport()
    page.keyboard.type("Draft")
    call.release_reply("First")

    expect_history(page, ["One", "happy: First"])
    expect(page.get_by_role("status")).to_be_empty()
    expect(get_message_input(page)).to_have_value("Draft")
    get_button(page, "Start again").click()
    expect(get_message_input(page)).to_have_value("Draft")


def test_messages_sent_while_busy_are_answered_in_order(page, service):
    send_message(page, "One")
    page.get_by_role("combobox", name="Emotion").select_option("sad")
    send_message(page, "Two")
    expect_history(page, ["One", "", "Two", ""])

    service.wait_for_call().release_reply("First")
    second_call = service.wait_for_call()
    assert second_call.turns == ["One", "First", "Two"]
    second_call.release_reply("Second")
    expect_history(page, ["One", "happy: First", "Two", "sad: Second"])


@pytest.mark.parametrize(
    ("exception", "expected_message"),
    [
        (UserError("no reply <b>fits</b>"), "Error: no reply <b>fits</b>."),
        (RuntimeError(), "Error: the request failed with HTTP status 500."),
    ],
)
def test_failed_request_returns_unanswered_messages_to_input(page, service, exception, expected_message):
    complete_exchange(page, service, "One", "First")
    send_message(page, "Two")
    send_message(page, "Three")
    page.keyboard.type("Draft")
    service.wait_for_call().future.set_exception(exception)

    expect(page.get_by_role("alert")).to_have_text(expected_message)
    expect(page.get_by_role("status")).to_be_empty()
    expect(get_message_input(page)).to_have_value("Two\nThree\nDraft")
    expect_history(page, ["One", "happy: First"])


def test_message_can_be_resent_after_network_failure(page, service):
    page.context.set_offline(True)
    send_message(page, "One")
    expect(page.get_by_role("alert")).to_have_text("Error: the server is not reachable.")

    page.context.set_offline(False)
    get_button(page, "Send").click()
    service.wait_for_call().release_reply("First")
    expect_history(page, ["One", "happy: First"])
    expect(page.get_by_role("alert")).to_be_empty()


def test_undo_reverts_start_again_and_then_send(page, service):
    complete_exchange(page, service, "One", "First")
    get_button(page, "Start again").click()
    expect_history(page, [])

    get_button(page, "Undo").click()
    expect_history(page, ["One", "happy: First"])
    expect(page.locator("#heat-map")).to_contain_text("First")

    get_button(page, "Undo").click()
    expect_history(page, [])
    expect(get_message_input(page)).to_have_value("One")
    expect(get_button(page, "Undo")).to_be_disabled()


def test_enter_sends_unless_input_is_blank_or_shifted_or_composing(page, service):
    message_input = get_message_input(page)
    message_input.press("Enter")
    message_input.press_sequentially("One")
    message_input.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    message_input.press("Shift+Enter")
    message_input.press_sequentially("Two")
    message_input.press("Enter")
    assert service.wait_for_call().turns == ["One\nTwo"]


def test_panels_stack_and_fit_at_phone_width(page, service):
    page.set_viewport_size(PHONE_VIEWPORT)
    complete_exchange(page, service, LONG_MESSAGE, "y" * 200)
    expect(get_button(page, "Send")).to_be_in_viewport(ratio=1)
    complete_comparison(page, service, "z" * 200)

    chat_box = page.get_by_role("main").bounding_box()
    details_box = page.get_by_role("complementary").bounding_box()
    assert details_box["y"] == pytest.approx(chat_box["y"] + chat_box["height"], abs=1)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]


@parametrize_viewport
def test_buttons_do_not_move(page, service, viewport):
    page.set_viewport_size(viewport)
    expected_boxes = get_button_boxes(page)
    for message in ("Hi", LONG_MESSAGE):
        send_message(page, message)
        assert get_button_boxes(page) == expected_boxes
        service.wait_for_call().release_reply("word " * 30)
        wait_until_idle(page)
        assert get_button_boxes(page) == expected_boxes
    send_message(page, "x" * (MAX_MESSAGE_LENGTH + 1))
    assert get_button_boxes(page) == expected_boxes


@parametrize_viewport
def test_overlong_message_shows_error_in_viewport_and_stays_in_input(page, service, viewport):
    page.set_viewport_size(viewport)
    complete_exchange(page, service, "🦜" * MAX_MESSAGE_LENGTH, "First")  # the limit counts code points
    message = "x" * (MAX_MESSAGE_LENGTH + 1)
    send_message(page, message)

    alert = page.get_by_role("alert")
    expect(alert).to_have_text("Error: a message may have 5,000 characters, but this one has 5,001.")
    expect(alert).to_be_in_viewport(ratio=1)
    expect(get_message_input(page)).to_have_value(message)


@parametrize_viewport
def test_new_reply_is_scrolled_into_view(page, service, viewport):
    page.set_viewport_size(viewport)
    send_message(page, LONG_MESSAGE)
    last_message = page.locator(".chat-message").last
    page.get_by_role("log").evaluate("history => history.scrollTo(0, 0)")
    expect(last_message).not_to_be_in_viewport()

    service.wait_for_call().release_reply("First")
    expect(last_message).to_have_text("happy: First")
    expect(last_message).to_be_in_viewport(ratio=1)


def test_heat_map_has_axis_names_and_color_scale(page, service):
    complete_exchange(page, service, "One two", "First")
    figure = page.get_by_role("figure")
    for text in ("Conversation tokens", "Reply tokens", "Attention weight: 0% 100%"):
        expect(figure.get_by_text(text)).to_be_visible()

    get_style = "(element, name) => getComputedStyle(element)[name]"
    assert figure.locator(".color-scale").evaluate(get_style, "backgroundImage").startswith("linear-gradient")
    assert figure.get_by_title("0%", exact=True).evaluate(get_style, "backgroundColor").endswith("/ 0)")
    assert "/" not in figure.get_by_title("100%").evaluate(get_style, "backgroundColor")  # no alpha, so it is opaque


@pytest.mark.parametrize(("word_count", "note_count"), [(MAX_CONTEXT_LENGTH - 4, 0), (MAX_CONTEXT_LENGTH - 3, 1)])
def test_heat_map_reports_truncation_only_if_tokens_were_dropped(page, service, word_count, note_count):
    complete_exchange(page, service, "One", "First")  # 4 tokens, with the turn separators
    complete_exchange(page, service, "word " * word_count, "Second")
    expect(page.get_by_role("columnheader")).to_have_count(MAX_CONTEXT_LENGTH)
    expect(page.get_by_role("columnheader").last).to_be_in_viewport()
    note = page.get_by_text(f"Older text was truncated: the model's input was the last {MAX_CONTEXT_LENGTH} tokens.")
    expect(note).to_have_count(note_count)


@pytest.mark.parametrize("token", ["你好", "🦜🐙"])
def test_heat_map_draws_chinese_and_emoji_upright(page, service, token):
    complete_exchange(page, service, token, "First")
    label = page.get_by_role("columnheader").get_by_text(token)
    # Unicode's default orientation in vertical text is upright for both. Any rotation would change the reading order.
    expect(label).to_have_css("writing-mode", "vertical-rl")
    expect(label).to_have_css("text-orientation", "mixed")
    first_box, second_box = label.evaluate(
        """({ firstChild: text }) => [0, text.length / 2].map((offset) => {
            const range = new Range();
            range.setStart(text, offset);
            range.setEnd(text, offset + text.length / 2);
            return range.getBoundingClientRect().toJSON();
        })"""
    )
    assert first_box["x"] == second_box["x"]
    assert first_box["y"] < second_box["y"]


def test_copied_conversation_is_oldest_first(page, service):
    complete_exchange(page, service, "One", "First")
    complete_exchange(page, service, "Two", "Second")
    page.context.grant_permissions(["clipboard-read"])
    page.get_by_role("log").select_text()
    page.keyboard.press("ControlOrMeta+C")
    copied_text = page.evaluate("navigator.clipboard.readText()")
    assert copied_text.splitlines() == ["One", "happy: First", "Two", "happy: Second"]


def test_flagged_reply_has_notice_and_no_details(page, service):
    complete_exchange(page, service, "One", "First")
    complete_comparison(page, service, "Other")
    send_message(page, "Two")
    service.wait_for_call().future.set_result(build_fixed_reply("Call <b>988</b>.", "self_harm"))

    last_message = page.locator(".chat-message").last
    expect(last_message).to_contain_text("may be about self-harm. This is a fixed message")
    expect(last_message).to_contain_text("Call <b>988</b>.")
    expect(page.get_by_role("figure")).to_have_count(0)
    expect(page.get_by_role("listitem")).to_have_count(0)
    expect(get_button(page, "Show every emotion")).to_be_hidden()


def test_markup_in_messages_and_replies_stays_text(page, service):
    text = f'"><i>{SCRIPT_INJECTION}'
    complete_exchange(page, service, text, text)
    complete_comparison(page, service, text)
    expect(page.locator(".chat-message.user, .reply")).to_have_text([text] * 4)
    expect(page.get_by_role("columnheader")).to_have_text(text.split())
    expect(page.get_by_role("rowheader")).to_have_text(text.split())
    expect(page.locator("body").locator("i, img, script")).to_have_count(0)


def test_endpoint_writes_nan_as_null(service, server_url):
    with ThreadPoolExecutor(1) as pool:
        response = pool.submit(post_request, f"{server_url}/gradio_api/api/respond", {"data": [["One"], None]})
        service.wait_for_call().release_reply("First")
    (result,) = response.result()["data"]
    assert result["trace"]["log_probabilities"] == [None]
