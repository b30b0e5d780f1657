"""Training: setting up a run, the input pipeline, the compiled step, the loop and its metrics."""
