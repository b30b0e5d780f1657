"""The OpenAI-compatible HTTP server. Its modules other than `config` require the `serve` extra."""
