"""Helpers for the tests of the server and of its batches."""

import contextlib
import dataclasses
import os
import socket
import subprocess
import sys
import time
from urllib.parse import urlsplit

import openai
from prometheus_client.parser import text_string_to_metric_families

from emojax.inference.batch_generator import BatchGenerator
from emojax.inference.generation_config import GenerationConfig
from tests.support.paths import REPOSITORY_ROOT

TIMEOUT_SECONDS = 60
POLL_INTERVAL_SECONDS = 0.005


def assert_batch_equals_responder(responder, shared_options, cases):
    """Asserts that one batch gives each of `cases`, a context and keywords of `nbest`, the result of `nbest`."""
    config = GenerationConfig(batch_size=16, **shared_options)
    generator = BatchGenerator(responder, config)
    requests = []
    for context, keywords in cases:
        options = dict(keywords)
        request = responder.request(context, options.pop("emotion", None), trigger=options.pop("trigger", None))
        n = options.pop("n", 1)
        requests.append(generator.prepare_request(request, n, dataclasses.replace(config, **options)))
    assert generator.select_batch(requests) == list(range(len(cases)))

    actual = list(map(generator.select_replies, requests, generator.run_batch(requests)))
    assert actual == [responder.nbest(context, **{"n": 1} | shared_options | keywords) for context, keywords in cases]


def create_client(url, api_key="unused"):
    """Returns an OpenAI client of the server at `url`, which neither retries nor uses a proxy."""
    http_client = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{url}/v1", api_key=api_key, max_retries=0, http_client=http_client)


def read_metric(client, name, **labels):
    """Returns the value of one series of the server of `client`, or 0 if it has none yet."""
    text = client.get(str(client.base_url.join("/metrics")), cast_to=str)
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


def wait_until_true(condition):
    """Polls `condition`, and raises `AssertionError` after `TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition did not become true"
        time.sleep(POLL_INTERVAL_SECONDS)


def open_connection(url):
    """Returns a socket that is connected to the server at `url`."""
    return socket.create_connection(("127.0.0.1", urlsplit(url).port), TIMEOUT_SECONDS)


def start_upload(url, body_size):
    """Returns a socket on which only the headers of a chat completion request of `body_size` bytes have been sent."""
    connection = open_connection(url)
    headers = f"POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {body_size}\r\n\r\n"
    connection.sendall(headers.encode())
    return connection


@contextlib.contextmanager
def start_server_process(*flags):
    """Runs `python -m emojax.serve` on a free port, and yields the process and its URL when it is ready."""
    arguments = [sys.executable, "-m", "emojax.serve", "--port=0", *flags]
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT), "EMOJAX_API_KEY": ""}
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()
