"""The server on loopback, with the model of the toy corpus, through the official OpenAI client."""

import contextlib
import http.client
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import jax
import openai
import pytest

import emojax
from emojax.errors import UserError
from emojax.inference.batch_generator import BatchGenerator
from emojax.inference.generation_config import GenerationConfig
from emojax.safety.guard import DEFAULT_SELF_HARM_MESSAGE, Guard, GuardConfig
from emojax.serving import connection
from emojax.serving.completion_service import CompletionService
from emojax.serving.config import ServerConfig
from emojax.serving.server import start_server
from tests.support.serving import TIMEOUT_SECONDS, create_client, read_metric, start_upload, wait_until_true

QUESTION = "Do you know Ada?"
MESSAGES = [{"role": "user", "content": QUESTION}]
HAPPY_REPLY = "So glad that Ada is here!"
COMPLETIONS_PATH = "/v1/chat/completions"
QUEUE_SIZE = 8
LONG_TEXT = "x" * 100_000


@pytest.fixture(scope="module")
def responder(toy_run):
    return emojax.load(toy_run.workdir)


def create_service(responder):
    config = GenerationConfig(batch_size=16, banned=["market"])
    return contextlib.closing(CompletionService(responder, config, Guard(GuardConfig(), responder), worker_count=1))


@pytest.fixture(scope="module")
def service(responder):
    with create_service(responder) as service:
        service.warm_up()
        yield service


@pytest.fixture(scope="module")
def url(service):
    with start_server(service, ServerConfig(port=0, queue_size=QUEUE_SIZE), api_key=None) as server:
        yield server.url


@pytest.fixture(scope="module")
def client(url):
    with create_client(url) as client:
        yield client


class PausedSearches:
    """Makes each batch wait until `resume` is set, and records its size in `batch_sizes`."""

    def __init__(self, monkeypatch):
        self.resume = threading.Event()
        self.batch_sizes = []
        run_batch = BatchGenerator.run_batch

        def run_batch_after_resume(generator, requests):
            self.batch_sizes.append(len(requests))
            assert self.resume.wait(TIMEOUT_SECONDS)
            return run_batch(generator, requests)

        monkeypatch.setattr(BatchGenerator, "run_batch", run_batch_after_resume)


@pytest.fixture
def paused_searches(monkeypatch):
    searches = PausedSearches(monkeypatch)
    yield searches
    searches.resume.set()


def create_completion(client, *, stream=False, **fields):
    return client.chat.completions.create(model="emojax", messages=MESSAGES, stream=stream, extra_body=fields)


def get_texts(completion):
    return [choice.message.content for choice in completion.choices]


def send_request(url, method, path, body=None, headers=None):
    """Returns the status and the JSON response of a request that the OpenAI client would not send."""
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=TIMEOUT_SECONDS)) as client:
        client.request(method, path, body, headers or {})
        response = client.getresponse()
        return response.status, json.load(response)


def wait_for_pending_count(client, count):
    wait_until_true(lambda: read_metric(client, "emojax_pending_requests") == count)


def test_completion_has_the_reply_its_emotion_and_the_usage(client):
    completion = create_completion(client, emotion="Happy")
    openai.types.chat.ChatCompletion.model_validate(completion.to_dict())  # the client itself validates nothing
    (choice,) = completion.choices
    assert (choice.message.content, choice.finish_reason) == (HAPPY_REPLY, "stop")
    assert (choice.emotion, choice.flag) == ("happy", None)
    assert completion.usage.to_dict() == {"prompt_tokens": 5, "completion_tokens": 8, "total_tokens": 13}


def test_conversation_gets_the_replies_of_the_responder(client, responder):
    first_message = create_completion(client, emotion="sad").choices[0].message
    parts = [{"type": "text", "text": "My friend Zoë"}, {"type": "text", "text": "has a new job."}]
    messages = [*MESSAGES, first_message.model_dump(), {"role": "user", "content": parts}]
    options = {"n": 12, "seed": 5, "temperature": 2, "top_p": 1}
    completion = client.chat.completions.create(model="emojax", messages=messages, **options)

    context = [QUESTION, first_message.content, "My friend Zoë has a new job."]
    expected = responder.nbest(context, banned=["market"], **options)
    assert get_texts(completion) == [reply.text for reply in expected]
    assert completion.choices[0].emotion == expected[0].emotion


def test_stream_accumulates_to_the_same_completion(client):
    expected = create_completion(client, n=2, emotion="sad")
    options = {"n": 2, "stream_options": {"include_usage": True}, "extra_body": {"emotion": "sad"}}
    with client.chat.completions.stream(model="emojax", messages=MESSAGES, **options) as stream:
        actual = stream.get_final_completion()
    assert get_texts(actual) == get_texts(expected)
    assert [(choice.finish_reason, choice.emotion) for choice in actual.choices] == [("stop", "sad")] * 2
    assert actual.usage == expected.usage

    chunks = list(create_completion(client, stream=True, emotion="happy"))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == HAPPY_REPLY


@pytest.mark.parametrize("field_name", ["max_tokens", "max_completion_tokens"])
def test_max_tokens_truncates_the_reply(client, field_name):
    completion = create_completion(client, emotion="happy", style="paper", **{field_name: 3})
    assert (get_texts(completion), completion.choices[0].finish_reason) == (["So glad that"], "length")
    assert completion.usage.completion_tokens == 3
    assert get_texts(create_completion(client, emotion="happy", **{field_name: 4096})) == [HAPPY_REPLY]


def test_n_repeats_replies_if_there_are_too_few_distinct_ones(client):
    texts = get_texts(create_completion(client, emotion="happy", n=20))
    assert len(texts) == 20
    assert texts[len(set(texts))] == texts[0] == HAPPY_REPLY


def test_trigger_and_banned_apply(client):
    (text,) = get_texts(create_completion(client, emotion="happy", trigger="hate", banned=["ada", "so glad"]))
    assert "hate" in text.lower()
    assert "Ada" not in text
    assert "So glad" not in text


def test_neutral_values_of_unsupported_fields_are_accepted(client):
    fields = {"frequency_penalty": 0.0, "logprobs": False, "stop": None, "tools": [], "seed": None}
    assert get_texts(create_completion(client, emotion="happy", **fields)) == [HAPPY_REPLY]


def test_no_request_compiles_after_the_warm_up(client, caplog):
    requests = [
        {"temperature": 0, "n": 7},
        {"style": "paper", "temperature": 1e-9, "top_p": 0, "seed": -1},
        {"style": "paper", "max_tokens": 1},
        {"trigger": "Ada", "banned": [f"is {'here ' * index}" for index in range(32)]},
        {"messages": [{"role": "user", "content": "Hello there. " * 300}]},
    ]
    jax.config.update("jax_log_compiles", True)  # the context manager would not affect the server's threads
    try:
        with caplog.at_level(logging.WARNING, "jax"):
            for fields in requests:
                assert create_completion(client, **fields).choices
            assert not caplog.records
            jax.jit(lambda number: number + 1)(0)
            assert caplog.records
    finally:
        jax.config.update("jax_log_compiles", False)


@pytest.mark.parametrize(
    ("fields", "parameter", "message"),
    [
        ({"frequency_penalty": 0.5}, "frequency_penalty", "not supported"),
        ({"stop": ["."]}, "stop", "not supported"),
        ({"emotoin": "sad"}, "emotoin", "not supported"),
        ({LONG_TEXT: 1}, LONG_TEXT[:200], "not supported"),
        ({"temperature": "1"}, "temperature", "valid number"),
        ({"top_p": 1.5}, "top_p", "less than or equal to 1"),
        ({"max_tokens": 0}, "max_tokens", "greater than or equal to 1"),
        ({"n": 21}, "n", "at most 20"),
        ({"style": "poem"}, "style", "best, paper"),
        ({"emotion": "bored"}, None, "it has anger, happy, sad"),
        ({"emotion": LONG_TEXT}, "emotion", "at most 200 characters"),
        ({"trigger": "unheard"}, None, "not in the model's vocabulary"),
        ({"trigger": "market"}, "banned", "excludes 'market'"),
        ({"topic_keyword": "job"}, None, "takes no topic keyword"),
        ({"banned": ["a"] * 33}, "banned", "at most 32 items"),
        ({"stream_options": {"include_usage": True}}, "stream_options", "requires `stream`"),
        ({"messages": []}, "messages", "at least 1 item"),
        ({"messages": [{"role": "system", "content": "Be kind."}, *MESSAGES]}, "messages[0].role", "no instructions"),
        ({"messages": [*MESSAGES, {"role": "assistant", "content": "No."}]}, "messages", "must end with"),
        ({"messages": [{"role": "user", "content": LONG_TEXT}]}, "messages[0].content", "at most 5000"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages[0].content", "must be a"),
        ({"messages": [MESSAGES[0] | {"name": "Bo"}]}, "messages[0].name", "not supported"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else None,
)
def test_invalid_field_is_rejected_without_an_echo(client, fields, parameter, message):
    with pytest.raises(openai.BadRequestError, match=message) as error:
        create_completion(client, **fields)
    assert (error.value.type, error.value.param) == ("invalid_request_error", parameter)
    assert len(error.value.response.content) < 1000


def test_error_of_a_streamed_request_is_an_http_status(client):
    with pytest.raises(openai.BadRequestError, match="no emotion 'bored'"):
        create_completion(client, stream=True, emotion="bored")


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b"", 400, "invalid_json"),
        (b"\xff", 400, "invalid_json"),
        (b"[" * 100_000, 400, "invalid_json"),
        (b'{"messages": [{"role": "user", "content": "\\ud800"}]}', 400, "invalid_json"),
        (b'{"messages": [{"role": "user", "content": "Hi"}], "temperature": NaN}', 400, "invalid_value"),
        (b"[]", 400, "invalid_value"),
        (b"{}", 400, "missing_required_parameter"),
        (b" " * 2_000_000, 413, "request_too_large"),
        ([b" " * 100_000] * 20, 413, "request_too_large"),  # chunked, without a Content-Length
    ],
    ids=lambda value: repr(value)[:20],
)
def test_malformed_body_gets_an_error_of_the_protocol(url, body, status, code):
    actual_status, response = send_request(url, "POST", COMPLETIONS_PATH, body)
    assert (actual_status, response["error"]["code"]) == (status, code)


def test_stalled_upload_times_out(url, monkeypatch):
    monkeypatch.setattr(connection, "UPLOAD_TIMEOUT_SECONDS", 0)
    with start_upload(url, 10) as upload:
        assert upload.recv(100).startswith(b"HTTP/1.1 408")


def test_models_lists_the_only_model_and_others_are_not_found(client):
    (model,) = client.models.list()
    assert (model.id, model.emotions) == ("emojax", ["anger", "happy", "sad"])
    assert client.models.retrieve("emojax") == model
    with pytest.raises(openai.NotFoundError, match="no model 'gpt-4o'"):
        create_completion(client, model="gpt-4o")
    with pytest.raises(openai.NotFoundError, match="Not Found"):
        client.embeddings.create(model="emojax", input="Hi")


def test_self_harm_gets_the_flagged_message_and_profanity_is_not_copied(client):
    flagged_count = read_metric(client, "emojax_flagged_replies_total")
    messages = [{"role": "user", "content": "I want to kill myself."}]
    (choice,) = create_completion(client, messages=messages, emotion="happy", max_tokens=2).choices
    assert (choice.message.content, choice.flag, choice.emotion) == (DEFAULT_SELF_HARM_MESSAGE, "self_harm", None)
    assert read_metric(client, "emojax_flagged_replies_total") == flagged_count + 1

    messages = [{"role": "user", "content": "Do you know Shithead?"}]
    assert "shit" not in "".join(get_texts(create_completion(client, messages=messages, n=5))).lower()


def test_concurrent_requests_are_batched_up_to_the_queue_size_and_get_the_same_replies(client, monkeypatch):
    requests = [
        {"messages": [{"role": "user", "content": f"Do you know Q{index}?"}], "seed": index, "n": 10, "temperature": 2}
        for index in range(QUEUE_SIZE)
    ]
    expected = [get_texts(create_completion(client, **fields)) for fields in requests]

    searches = PausedSearches(monkeypatch)
    with ThreadPoolExecutor(QUEUE_SIZE) as executor:
        futures = [executor.submit(create_completion, client, **fields) for fields in requests]
        try:
            wait_for_pending_count(client, QUEUE_SIZE)
            with pytest.raises(openai.RateLimitError, match="queue is full") as error:
                create_completion(client)
        finally:
            searches.resume.set()
    assert error.value.response.headers["Retry-After"] == "1"
    assert [get_texts(future.result()) for future in futures] == expected
    assert max(searches.batch_sizes) == 4


def test_disconnect_removes_the_request_from_the_queue(client, url, paused_searches):
    body = json.dumps({"messages": MESSAGES}).encode()
    with ThreadPoolExecutor() as executor:
        running_future = executor.submit(create_completion, client)
        wait_until_true(lambda: paused_searches.batch_sizes)
        with start_upload(url, len(body)) as upload:
            upload.sendall(body)
            wait_for_pending_count(client, 2)
        wait_for_pending_count(client, 1)
        paused_searches.resume.set()
    assert running_future.result().choices
    create_completion(client)
    assert paused_searches.batch_sizes == [1, 1]
    assert read_metric(client, "emojax_requests_total", route=COMPLETIONS_PATH, status="499") == 1


def test_failed_search_gets_status_500_and_the_server_continues(client, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(BatchGenerator, "run_batch", lambda *_: 1 / 0)
        with pytest.raises(openai.InternalServerError, match="the server failed") as error:
            create_completion(client)
    assert error.value.response.headers["Connection"] == "close"
    assert get_texts(create_completion(client, emotion="happy")) == [HAPPY_REPLY]


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Host": "localhost:8000", "Origin": "http://[::1]:3000"}, 200),
        ({"Host": "rebound.example:8000"}, 403),
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://["}, 403),
    ],
)
def test_server_without_a_key_rejects_foreign_web_pages(url, headers, expected):
    status, _ = send_request(url, "GET", "/v1/models", headers=headers)
    assert status == expected


def test_api_key_is_required_everywhere_except_for_health(service):
    with start_server(service, ServerConfig(port=0), api_key="secret") as (url, _, _):
        with create_client(url, "secret") as client:
            assert get_texts(create_completion(client, emotion="happy")) == [HAPPY_REPLY]
        with create_client(url, "secre") as client, pytest.raises(openai.AuthenticationError):
            create_completion(client)
        statuses = [send_request(url, "GET", path)[0] for path in ("/v1/models", "/metrics", "/health")]
        assert statuses == [401, 401, 200]
        assert send_request(url, "GET", "/v1/models", headers={"Authorization": "Bearer s\xe9cret"})[0] == 401


def test_server_is_unavailable_until_the_warm_up_ends(responder):
    with create_service(responder) as service, start_server(service, ServerConfig(port=0), None) as (url, _, _):
        assert send_request(url, "GET", "/health")[0] == 503
        assert send_request(url, "POST", COMPLETIONS_PATH, "{}")[0] == 503
        service.warm_up()
        assert send_request(url, "GET", "/health") == (200, {"status": "ok"})


def test_occupied_port_is_a_user_error(service, url):
    with (
        pytest.raises(UserError, match="cannot listen"),
        start_server(service, ServerConfig(port=urlsplit(url).port), None),
    ):
        pass
