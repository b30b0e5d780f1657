"""The guard of `chat` and `serve`: a fixed message for self-harm, and no slurs or profanity in replies."""
