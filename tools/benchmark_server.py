"""Starts `emojax.serve` on loopback, and measures its throughput or its memory. Further flags go to the server.

throughput: replies a second for 1 and for 8 clients, which must get the same replies.
memory: the server's resident memory over many requests, large and malformed ones among them.
"""

import argparse
import contextlib
import http.client
import json
import os
import random
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from latency import CONTEXTS, compute_95th_percentile
from prometheus_client.parser import text_string_to_metric_families

from emojax.conversation.chat_service import MAX_MESSAGE_LENGTH
from emojax.serving.config import API_KEY_VARIABLE

CLIENT_COUNT = 8
DEFAULT_REQUEST_COUNTS = {"throughput": 160, "memory": 10_000}
ROUND_COUNT = 3
MEMORY_SAMPLE_COUNT = 10
LARGE_MESSAGE_COUNT = 10
OVERSIZED_BODY = b'{"emotion": "' + b"x" * 20_000_000 + b'"}'
BYTES_PER_MIB = 2**20


class Response(NamedTuple):
    """The response to one request, and its latency."""

    status: int
    body: bytes
    seconds: float


class Client(threading.local):
    """An HTTP client with one persistent connection for each thread."""

    def __init__(self, address: str) -> None:
        self._connection = http.client.HTTPConnection(address)

    def post_completion(self, body: bytes) -> Response:
        """Sends `body` as a chat completion request."""
        start_time = time.perf_counter()
        self._connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        return Response(response.status, response.read(), time.perf_counter() - start_time)

    def read_metrics(self) -> dict[str, float]:
        """Returns the server's metrics that have no labels."""
        self._connection.close()  # the server may have closed it while it was idle
        self._connection.request("GET", "/metrics")
        families = text_string_to_metric_families(self._connection.getresponse().read().decode())
        return {sample.name: sample.value for family in families for sample in family.samples if not sample.labels}


@contextlib.contextmanager
def start_server(run_directory: str, flags: Sequence[str]) -> Iterator[Client]:
    """Runs the server with `flags` on a free port, and yields a client when it is ready."""
    command = [sys.executable, "-m", "emojax.serve", f"--workdir={run_directory}", "--port=0", *flags]
    start_time = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {API_KEY_VARIABLE: ""}
    ) as server:
        try:
            assert server.stdout is not None
            url = server.stdout.readline().strip()
            if not url:
                sys.exit("the server did not start")
            print(f"ready after {time.perf_counter() - start_time:.0f} s", flush=True)
            yield Client(urlsplit(url).netloc)
        finally:
            server.terminate()


def encode_request(turns: Sequence[str], **fields: Any) -> bytes:
    """Returns a body with `fields` and the conversation `turns`, whose last turn is the user's."""
    roles = ["user" if (len(turns) - index) % 2 else "assistant" for index in range(len(turns))]
    messages = [{"role": role, "content": turn} for role, turn in zip(roles, turns, strict=True)]
    return json.dumps({"messages": messages, **fields}).encode()


def encode_ordinary_request(index: int, **fields: Any) -> bytes:
    """Returns a body with `fields`, whose context and seed are unique to `index`."""
    return encode_request([f"Hello, {index}.", *CONTEXTS[index % len(CONTEXTS)]], seed=index, **fields)


def run_round(client: Client, bodies: Sequence[bytes], client_count: int) -> tuple[float, list[Any]]:
    """Sends `bodies` from `client_count` threads, prints statistics, and returns the rate and the choices."""
    metrics_before = client.read_metrics()
    start_time = time.perf_counter()
    with ThreadPoolExecutor(client_count) as executor:
        responses = list(executor.map(client.post_completion, bodies))
    rate = len(bodies) / (time.perf_counter() - start_time)
    increases = {name: value - metrics_before[name] for name, value in client.read_metrics().items()}

    latencies = [1000 * response.seconds for response in responses]
    print(
        f"concurrency {client_count}: {rate:.1f} replies/s, median {statistics.median(latencies):.0f} ms,"
        f" 95th percentile {compute_95th_percentile(latencies):.0f} ms,"
        f" mean batch size {len(bodies) / increases['emojax_batch_size_count']:.1f},"
        f" server CPU time {1000 * increases['process_cpu_seconds_total'] / len(bodies):.0f} ms per reply",
        flush=True,
    )
    return rate, [json.loads(response.body)["choices"] for response in responses]


def measure_throughput(client: Client, request_count: int) -> None:
    """Alternates rounds of one client and of `CLIENT_COUNT` clients, and prints the ratio of their median rates."""
    bodies = [encode_ordinary_request(index) for index in range(request_count)]
    rates: dict[int, list[float]] = {1: [], CLIENT_COUNT: []}
    choices_by_round = []
    for client_count in [*rates] * ROUND_COUNT:
        rate, choices = run_round(client, bodies, client_count)
        rates[client_count].append(rate)
        choices_by_round.append(choices)

    single_rate, concurrent_rate = map(statistics.median, rates.values())
    print(f"medians: {single_rate:.1f} and {concurrent_rate:.1f} replies/s, ratio {concurrent_rate / single_rate:.2f}")
    identical_count = sum(
        all(other == first for other in others) for first, *others in zip(*choices_by_round, strict=True)
    )
    print(f"identical replies in all rounds: {identical_count} of {request_count}")
    if identical_count < request_count:
        sys.exit(1)


def build_mixed_request(index: int) -> tuple[bytes, HTTPStatus]:
    """Returns one of ten kinds of body, whose random text no other `index` has, and the expected status."""
    rng = random.Random(index)

    def generate_message(word_size: int) -> str:
        return rng.randbytes(MAX_MESSAGE_LENGTH).hex(" ", word_size)[:MAX_MESSAGE_LENGTH]

    match index % 10:
        case 0:
            return encode_ordinary_request(index), HTTPStatus.OK
        case 1:
            banned = generate_message(4).split()[: rng.randint(1, 32)]
            options = {"n": rng.randint(1, 5), "temperature": rng.random(), "max_tokens": rng.randint(5, 50)}
            return encode_ordinary_request(index, banned=banned, stream=True, **options), HTTPStatus.OK
        case 2:  # thousands of new words
            return encode_request([generate_message(4) for _ in range(LARGE_MESSAGE_COUNT)]), HTTPStatus.OK
        case 3:  # words as long as a message
            turns = [generate_message(MAX_MESSAGE_LENGTH) for _ in range(LARGE_MESSAGE_COUNT)]
            return encode_request(turns, style="paper"), HTTPStatus.OK
        case 4:  # rejected only after tokenization
            turns = [generate_message(30) for _ in range(LARGE_MESSAGE_COUNT)]
            return encode_request(turns, emotion=rng.randbytes(50).hex()), HTTPStatus.BAD_REQUEST
        case 5:
            return encode_ordinary_request(index, emotion=rng.randbytes(100_000).hex()), HTTPStatus.BAD_REQUEST
        case 6:
            return encode_ordinary_request(index, **{generate_message(4): 1}), HTTPStatus.BAD_REQUEST
        case 7:
            return rng.randbytes(100_000), HTTPStatus.BAD_REQUEST
        case 8:
            return b"[" * 100_000, HTTPStatus.BAD_REQUEST
        case _:
            return OVERSIZED_BODY, HTTPStatus.REQUEST_ENTITY_TOO_LARGE


def measure_memory(client: Client, request_count: int) -> None:
    """Sends mixed requests from `CLIENT_COUNT` clients, and prints the server's resident memory at intervals."""

    def send_request(index: int) -> None:
        body, expected_status = build_mixed_request(index)
        response = client.post_completion(body)
        if response.status != expected_status:
            sys.exit(f"request {index} got status {response.status}, expected {expected_status}: {response.body!r}")

    sent_count = 0
    for sample_index in range(MEMORY_SAMPLE_COUNT + 1):
        indices = range(sent_count, request_count * sample_index // MEMORY_SAMPLE_COUNT)
        with ThreadPoolExecutor(CLIENT_COUNT) as executor:
            list(executor.map(send_request, indices))
        sent_count = indices.stop
        resident_mib = client.read_metrics()["process_resident_memory_bytes"] / BYTES_PER_MIB
        print(f"after {sent_count:,} requests: {resident_mib:,.0f} MiB", flush=True)


def main() -> None:
    """Runs the measurement that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=DEFAULT_REQUEST_COUNTS)
    parser.add_argument("run_directory", help="the directory of a trained or exported run")
    parser.add_argument("--requests", type=int, metavar="N", help=f"default: {DEFAULT_REQUEST_COUNTS}")
    arguments, server_flags = parser.parse_known_args()
    measure = measure_throughput if arguments.mode == "throughput" else measure_memory
    with start_server(arguments.run_directory, server_flags) as client:
        measure(client, arguments.requests or DEFAULT_REQUEST_COUNTS[arguments.mode])


if __name__ == "__main__":
    main()
