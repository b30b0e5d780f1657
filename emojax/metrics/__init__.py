"""Metrics as functions of tokens and NumPy arrays, and their confidence intervals."""
