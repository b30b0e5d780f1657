"""`python -m emojax.serve` as a process."""

import http.client
import json
import signal

import pytest

from tests.support.serving import (
    TIMEOUT_SECONDS,
    create_client,
    open_connection,
    read_metric,
    start_server_process,
    start_upload,
    wait_until_true,
)

pytestmark = pytest.mark.slow


def is_connection_refused(url):
    try:
        open_connection(url).close()
    except ConnectionError:
        return True
    return False


def test_sigterm_closes_the_port_answers_the_pending_request_and_exits_with_0(toy_run):
    body = json.dumps({"messages": [{"role": "user", "content": "Do you know Ada?"}], "emotion": "sad"}).encode()
    with start_server_process(f"--workdir={toy_run.workdir}", "--batch-size=4") as (process, url):
        with create_client(url) as client, start_upload(url, len(body)) as connection:
            wait_until_true(lambda: read_metric(client, "emojax_pending_requests") == 1)
            process.send_signal(signal.SIGTERM)
            wait_until_true(lambda: is_connection_refused(url))

            connection.sendall(body)
            response = http.client.HTTPResponse(connection)
            response.begin()
            assert json.load(response)["choices"][0]["message"]["content"] == "Sorry, I miss Ada too."
        assert process.wait(TIMEOUT_SECONDS) == 0
