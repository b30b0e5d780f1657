"""Beam search and sampling for any model that decodes one step at a time."""
