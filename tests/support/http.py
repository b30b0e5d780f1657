"""An HTTP client for the servers that tests start on loopback."""

import json
import urllib.request

TIMEOUT_SECONDS = 60


def post_request(url, body):
    """Posts `body` to `url` as JSON, bypassing any proxy, and returns the parsed response.

    Raises:
        urllib.error.HTTPError: If the response has an error status.
    """
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=TIMEOUT_SECONDS) as response:
        return json.load(response)
