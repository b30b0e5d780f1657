"""What the `python -m` commands share: flag parsing, logging and exit statuses."""
