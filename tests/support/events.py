"""Reads TensorBoard event files."""

import struct

from tensorboardX.proto import event_pb2

HEADER = struct.Struct("<QI")
"""The length of a TFRecord's content, and the CRC of the length."""
FOOTER_SIZE = 4


def read_events(event_path):
    content = event_path.read_bytes()
    offset = 0
    while offset < len(content):
        length, _ = HEADER.unpack_from(content, offset)
        offset += HEADER.size
        yield event_pb2.Event.FromString(content[offset : offset + length])
        offset += length + FOOTER_SIZE


def read_points(event_path):
    """Returns the step, the name and the value of each scalar in the file."""
    return [
        (event.step, value.tag, value.simple_value)
        for event in read_events(event_path)
        for value in event.summary.value
        if value.HasField("simple_value")
    ]
