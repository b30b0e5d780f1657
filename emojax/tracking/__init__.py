"""Sends a run's settings, metrics and scores to TensorBoard and to experiment trackers. No text of the data is sent."""
