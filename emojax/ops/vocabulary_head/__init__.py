"""The optimized output layer: log-likelihood, expectation and top-k over a large vocabulary."""
