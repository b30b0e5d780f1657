"""A pretrained T5 model as data: its files, its architecture and its tokenizer."""
