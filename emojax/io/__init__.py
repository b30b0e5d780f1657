"""Reading and writing files. Nothing here depends on JAX or on dialogue types."""
