"""The data pipeline, from dialogue files to padded batches of token ids."""
