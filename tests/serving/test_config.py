"""Which addresses require an API key. No test here opens a socket."""

import pytest

from emojax.errors import UserError
from emojax.serving.config import API_KEY_VARIABLE, ServerConfig, read_api_key


@pytest.mark.parametrize("host", [ServerConfig().host, "localhost", "::1"])
def test_loopback_host_requires_no_key(monkeypatch, host):
    monkeypatch.delenv(API_KEY_VARIABLE, raising=False)
    assert read_api_key(host) is None


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_other_host_requires_a_key_that_is_not_blank(monkeypatch, host):
    monkeypatch.setenv(API_KEY_VARIABLE, " ")
    with pytest.raises(UserError, match=API_KEY_VARIABLE):
        read_api_key(host)
    monkeypatch.setenv(API_KEY_VARIABLE, "secret\n")
    assert read_api_key(host) == "secret"


def test_serve_rejects_a_public_host_before_it_loads_the_model(monkeypatch, run_command_in_process):
    monkeypatch.delenv(API_KEY_VARIABLE, raising=False)
    with pytest.raises(UserError, match=r"^--host=0.0.0.0 .* requires an API key"):
        run_command_in_process("serve", "--workdir=missing", "--host=0.0.0.0")
