"""Capitalization of generated replies."""

from emojax.text.tokenizer import detokenize, tokenize
from emojax.text.truecasing import DecodedToken, restore_case


def test_restore_case_capitalizes_sentence_starts_and_copies_context_capitals():
    generated_words = [DecodedToken(text, is_known=True, is_copied=False) for text in ("the", "the", "hate", ".")]
    copied_words = [DecodedToken(text, is_known=True, is_copied=True) for text in ("nasa", "bill", "what", "I", "!")]
    unknown_word = DecodedToken("zork", is_known=False, is_copied=True)
    context = [tokenize("What? i HATE The Office and Bill"), ["NASA", "zork", "!"]]
    spellings = restore_case([*generated_words, *copied_words, unknown_word], context)
    assert detokenize(spellings) == "The the hate. NASA Bill what I! zork"
