"""The options of the server, and its API key."""

import dataclasses
import os

from emojax.config import BaseConfig, define_field
from emojax.errors import UserError
from emojax.io.loopback import MAX_PORT, is_loopback_host

API_KEY_VARIABLE = "EMOJAX_API_KEY"
"""The environment variable with the API key. A flag would show the key in the list of processes."""
MAX_MODEL_NAME_LENGTH = 200


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServerConfig(BaseConfig):
    """The options of the server. Each field is a flag of `serve`."""

    host: str = define_field(
        "127.0.0.1", f"the address to listen on; any but loopback requires the environment variable {API_KEY_VARIABLE}"
    )
    port: int = define_field(8000, "the TCP port; 0 selects a free one", maximum=MAX_PORT)
    served_name: str = define_field("emojax", "the name by which requests refer to the model")
    worker_count: int = define_field(2, "the number of batches that run concurrently", minimum=1, maximum=256)
    queue_size: int = define_field(
        64, "the number of requests that may be waiting or running; further ones get status 429", minimum=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= len(self.served_name) <= MAX_MODEL_NAME_LENGTH:
            raise UserError(f"`served_name` must have from 1 to {MAX_MODEL_NAME_LENGTH} characters")


def read_api_key(host: str) -> str | None:
    """Returns the API key in the environment, or None if it is unset or blank.

    Raises:
        UserError: If there is no key, and `host` is not a loopback address.
    """
    api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
    if not api_key and not is_loopback_host(host):
        raise UserError(
            f"`host`={host} accepts connections from other machines, so it requires an API key; set the environment"
            f" variable {API_KEY_VARIABLE} to a long random string"
        )
    return api_key or None
