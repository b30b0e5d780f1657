"""The Flax modules of all models, the `Family` interface that wraps them, and the registry of model names."""
