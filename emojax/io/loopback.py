"""Recognizes loopback addresses, and the HTTP requests that a server without a login may answer."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

MAX_PORT = 65535


def is_loopback_host(host: str) -> bool:
    """Returns whether `host` is localhost or a loopback IP address. No other name is trusted to resolve to one."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def has_loopback_headers(headers: Mapping[str, str]) -> bool:
    """Returns whether a request's Host, and its Origin if it has one, name a loopback address.

    Any page can make its visitor's browser send requests to loopback. Such a request has the page's Origin or, after
    DNS rebinding, its Host.

    Args:
        headers: The request's headers, by their lowercase names.
    """
    host_url = f"//{headers.get('host', '')}"
    return _is_loopback_url(host_url) and _is_loopback_url(headers.get("origin", host_url))


def _is_loopback_url(url: str) -> bool:
    try:
        return is_loopback_host(urlsplit(url).hostname or "")
    except ValueError:
        return False
