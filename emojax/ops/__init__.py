"""Pure array functions, optimized for each backend."""
