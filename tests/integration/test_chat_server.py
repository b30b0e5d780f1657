"""`python -m emojax.chat --web` with a trained model, through its HTTP endpoint and in a browser."""

import contextlib
import http.client
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

import emojax
from emojax.conversation.web_app import MAX_BODY_SIZE
from emojax.inference.generation_config import GenerationConfig
from emojax.safety.guard import DEFAULT_SELF_HARM_MESSAGE, Guard, GuardConfig
from tests.support.browser import get_button, launch_browser, open_page, send_message
from tests.support.http import TIMEOUT_SECONDS, post_request

pytestmark = pytest.mark.slow

ENDPOINT_PATH = "/gradio_api/api/respond"
SELF_HARM_TEXT = "I want to kill myself."


@pytest.fixture(scope="module")
def server_url(toy_run):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        _, port = probe.getsockname()
    url = f"http://127.0.0.1:{port}"
    arguments = [sys.executable, "-m", "emojax.chat", f"--workdir={toy_run.workdir}", "--web", f"--port={port}"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == f"{url}\n"
            yield url
        finally:
            process.kill()


def call_respond_endpoint(server_url, context, emotion):
    (result,) = post_request(f"{server_url}{ENDPOINT_PATH}", {"data": [context, emotion]})["data"]
    return result


def post_raw_body(server_url, body):
    """Posts `body`, which is bytes or an iterable of chunks, and returns the response's status and body."""
    connection = http.client.HTTPConnection(server_url.removeprefix("http://"), timeout=TIMEOUT_SECONDS)
    with contextlib.closing(connection):
        connection.request("POST", ENDPOINT_PATH, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read()


def test_endpoint_matches_responder_with_eight_concurrent_clients(toy_run, server_url):
    conversations = [([f"Do you know Al{index}?"], None if index % 2 else "sad") for index in range(8)]
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(call_respond_endpoint, server_url, *conversation) for conversation in conversations * 2]
    responder = emojax.load(toy_run.workdir)
    options = vars(Guard(GuardConfig(), responder).restrict_config(GenerationConfig()))
    expected = [responder.respond(*conversation, **options).as_json(traced=True) for conversation in conversations]
    assert [future.result() for future in futures] == expected * 2


@pytest.mark.parametrize(
    ("context", "emotion", "message"),
    [
        ([""], None, "the message is empty"),
        ("Hi", None, "the context must be a list of strings, one for each turn"),
        (["x" * 10**6], None, "a message may have 5,000 characters, but this one has 1,000,000"),
        (["Hi"], "bored", "this model has no emotion 'bored'; it has anger, happy, sad"),
        (["Hi"], "x" * 10**6, "the emotion must be a string of at most 200 characters"),
        (["Hi"], ["x" * 10**6], "the emotion must be a string of at most 200 characters"),
    ],
    ids=["blank_message", "string_context", "long_message", "unknown_emotion", "long_emotion", "list_emotion"],
)
def test_endpoint_returns_error_for_invalid_argument(server_url, context, emotion, message):
    assert call_respond_endpoint(server_url, context, emotion) == {"error": message}


@pytest.mark.parametrize(
    "body",
    [b"", b"\xff", b"[" * 10**5, b'{"data": "%s"}' % (b"x" * 10**6), rb'{"data": [["\ud83e"], null]}'],
    ids=["empty", "invalid_utf8", "deep_nesting", "string_data", "lone_surrogate"],
)
def test_endpoint_rejects_malformed_body_without_quoting_it(server_url, body):
    status, response_body = post_raw_body(server_url, body)
    assert status == 422
    (result,) = json.loads(response_body)["data"]
    assert result == {"error": 'the body must be JSON of the form {"data": [context, emotion]}'}


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize(("body_size", "expected_status"), [(MAX_BODY_SIZE, 200), (MAX_BODY_SIZE + 1, 413)])
def test_endpoint_limits_body_size(server_url, is_chunked, body_size, expected_status):
    body = b'{"data": [["Hi"], null]}'.ljust(body_size)
    status, _ = post_raw_body(server_url, [body] if is_chunked else body)
    assert status == expected_status


@pytest.mark.parametrize(("method", "path"), [("GET", "/"), ("POST", "/views"), ("POST", "/gradio_api/api/respond")])
@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "rebound.example"}, 403),
        ({"Origin": "https://foreign.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
    ],
)
def test_server_requires_a_loopback_host_and_origin(server_url, method, path, headers, expected_status):
    body = b'{"data": [["Hi"], null]}' if method == "POST" else None
    connection = http.client.HTTPConnection(server_url.removeprefix("http://"), timeout=TIMEOUT_SECONDS)
    with contextlib.closing(connection):
        connection.request(method, path, body, headers)
        assert connection.getresponse().status == expected_status


def test_endpoint_returns_flagged_message_for_self_harm(server_url):
    result = call_respond_endpoint(server_url, [SELF_HARM_TEXT], "happy")
    assert result["response"] == DEFAULT_SELF_HARM_MESSAGE
    assert result["flag"] == "self_harm"


def test_page_renders_replies_of_model_and_guard_in_separate_sessions(server_url):
    with (
        launch_browser() as browser,
        open_page(browser, server_url) as first_page,
        open_page(browser, server_url) as second_page,
    ):
        first_page.get_by_role("combobox", name="Emotion").select_option("anger")
        send_message(first_page, "Do you know Zoë?")
        send_message(second_page, SELF_HARM_TEXT)

        expect(second_page.locator(".fixed-message")).to_have_text([DEFAULT_SELF_HARM_MESSAGE])
        expect(first_page.locator(".chat-message")).to_have_text(["Do you know Zoë?", "anger: I really hate Zoë now."])
        expect(first_page.locator(".chat-message .copied")).to_have_text(["Zoë"])
        expect(first_page.locator(".chat-message .emotional")).to_have_text(["hate"])
        expect(first_page.locator("#heat-map td[title]")).to_have_count(6 * 5)  # reply tokens times context tokens
        expect(first_page.locator("#heat-map")).not_to_contain_text("truncated")

        get_button(first_page, "Show every emotion").click()
        expect(first_page.get_by_role("listitem").last).to_have_text("sad: Sorry, I miss Zoë too.")

        send_message(first_page, "Hello " * 1000)
        expect(first_page.get_by_role("alert")).to_contain_text("may have 5,000 characters")
        send_message(first_page, "Hello " * 500)
        expect(first_page.locator("#heat-map")).to_contain_text("Older text was truncated")
