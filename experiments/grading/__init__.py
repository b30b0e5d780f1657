"""The steps of reply_quality.py: contexts, blind grading sheets, and the report of their grades."""
