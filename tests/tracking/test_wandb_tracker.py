"""Training with `tracker`=wandb, read back from the transaction logs of its offline mode."""

import asyncio
import json
import struct

import pytest

import emojax
from tests.support.processes import read_metrics
from tests.support.runs import reuse_traced_steps

pytestmark = pytest.mark.slow

FILE_HEADER_SIZE = 7
BLOCK_SIZE = 32768
CHUNK_HEADER = struct.Struct("<IHB")
"""The CRC, the length and the type of a chunk, in LevelDB's log format."""
FINAL_CHUNK_TYPES = (1, 4)
PRINTED_TEXT = "Do you know Qzyxwv?"


@pytest.fixture
def wandb(monkeypatch):
    """The client, connected to its local service over 127.0.0.1, the only address that the tests may use."""
    module = pytest.importorskip("wandb")
    open_connection = asyncio.open_connection
    monkeypatch.setattr("wandb.sdk.lib.service.ipc_support.SUPPORTS_UNIX", False)
    monkeypatch.setattr(
        asyncio, "open_connection", lambda host, port: open_connection(host.replace("localhost", "127.0.0.1"), port)
    )
    yield module
    module.teardown()


def read_records(log_path):
    """Yields the records that `wandb sync` would upload from `log_path`."""
    from wandb.proto.wandb_internal_pb2 import Record

    content = log_path.read_bytes()
    offset = FILE_HEADER_SIZE
    payload = b""
    while offset < len(content):
        _, length, chunk_type = CHUNK_HEADER.unpack_from(content, offset)
        offset += CHUNK_HEADER.size + length
        payload += content[offset - length : offset]
        if chunk_type in FINAL_CHUNK_TYPES:
            yield Record.FromString(payload)
            payload = b""
        if -offset % BLOCK_SIZE < CHUNK_HEADER.size:
            offset += -offset % BLOCK_SIZE


def parse_items(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def test_resumed_training_continues_one_run_without_the_console_output(wandb, workdir, tmp_path):
    with reuse_traced_steps():
        emojax.fit(workdir, tracker="wandb", steps=310, callback=lambda _: print(PRINTED_TEXT))
        emojax.fit(workdir, steps=325)

    log_paths = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"), key=lambda path: path.stat().st_mtime_ns)
    records = [record for log_path in log_paths for record in read_records(log_path)]
    assert len(log_paths) == 2
    assert len({(record.run.run_id, record.run.project) for record in records if record.HasField("run")}) == 1

    configs = [parse_items(record.config.update) for record in records if record.config.update]
    assert [(config["steps"], config["batch_size"]) for config in configs if "steps" in config] == [
        (310, 16),
        (325, 16),
    ]
    history = [parse_items(record.history.item) for record in records if record.HasField("history")]
    expected = [(record["step"], record["loss"]) for record in read_metrics(workdir)]
    assert [(row["step"], row["loss"]) for row in history] == expected

    assert not any(record.HasField("output") or record.HasField("output_raw") for record in records)
    saved_content = b"".join(path.read_bytes() for path in tmp_path.glob("wandb/**/*") if path.is_file())
    assert PRINTED_TEXT.encode() not in saved_content
    assert wandb.run is None
