"""One reader for each file format of a corpus. `format_detection` selects the reader that yields a file's dialogues."""
