"""Evaluation of runs on held-out data, comparison of their scores, and human rating studies."""
