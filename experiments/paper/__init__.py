"""The modules of `compare_models.py` and `keyword_models.py`, which repeat the two papers' comparisons."""
