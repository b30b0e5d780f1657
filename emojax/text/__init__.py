"""Tokens and words: tokenization, truecasing, vocabularies, lexicons, word vectors and bag-of-words models."""
