"""The entity recognizer and the language model, with tiny local models."""

import sys

import pytest

from emojax.errors import UserError
from emojax.evaluation.judges.models import MAX_CONTEXT_TOKEN_COUNT, EntityRecognizer, LanguageModel


def test_entity_recognizer_reports_install_command_when_torch_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UserError, match=r"pip install -e '\.\[judges\]'"):
        EntityRecognizer("any")


def test_compute_surprisals_matches_model_loss_regardless_of_padding(save_tiny_model, torch):
    directory, model = save_tiny_model("GPT2LMHeadModel", initializer_range=0.5)
    texts = ["i hate paris .", "glad", "", "glad"]
    long_result, short_result, empty_result, repeated_result = LanguageModel(directory).compute_surprisals(texts)

    for (loss, token_count), token_ids in [(long_result, [2, 7, 4, 8, 9]), (short_result, [2, 5])]:
        input_ids = torch.tensor([token_ids])  # starts with the BOS token
        expected_mean_loss = model(input_ids, labels=input_ids).loss.item()
        assert token_count == len(token_ids) - 1
        assert loss / token_count == pytest.approx(expected_mean_loss, rel=1e-5)
    assert empty_result == (0, 0)
    assert repeated_result == short_result


def test_compute_surprisals_reads_only_last_tokens_of_context(save_tiny_model):
    directory, _ = save_tiny_model("GPT2LMHeadModel", initializer_range=0.5)
    last_turn = " ".join(["hate"] * (MAX_CONTEXT_TOKEN_COUNT - 1))
    contexts = [["i paris", last_turn], ["paris", last_turn], ["i", last_turn]]
    truncated_result, complete_result, other_result = LanguageModel(directory).compute_surprisals(
        ["glad"] * 3, contexts
    )
    assert truncated_result == complete_result
    assert other_result != complete_result


def test_has_entity_detects_tagged_words_and_ignores_special_tokens(save_tiny_model):
    def tag_paris_and_special_tokens(model):
        tagged_ids = [0, 2, 3, 8]  # [PAD], [CLS], [SEP] and paris
        embeddings = model.bert.embeddings.word_embeddings.weight
        embeddings[:, 0] = -100
        embeddings[tagged_ids, 0] = 100
        model.classifier.weight.zero_()
        model.classifier.weight[1, 0] = 1

    directory, _ = save_tiny_model(
        "BertForTokenClassification",
        tag_paris_and_special_tokens,
        id2label={0: "O", 1: "B-LOC"},
        label2id={"O": 0, "B-LOC": 1},
    )
    assert EntityRecognizer(directory).has_entity(["i hate Paris.", "i", ""]) == [True, False, False]


def test_entity_recognizer_rejects_model_without_tagging_layer(save_tiny_model):
    directory, _ = save_tiny_model("BertModel")
    with pytest.raises(UserError, match="was not trained as"):
        EntityRecognizer(directory)
