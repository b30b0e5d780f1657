"""The modules that the benchmark scripts share."""
