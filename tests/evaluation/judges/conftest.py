"""Tiny pretrained models for the judges' tests, which require the `judges` extra."""

import pytest

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "hate", "glad", "miss", "i", "paris", "."]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def save_tiny_model(torch, tmp_path):
    """A function that saves a random model of a transformers class, and returns its directory and the model."""
    transformers = pytest.importorskip("transformers")

    def save_model(class_name, edit_weights=lambda model: None, **config_options):
        torch.manual_seed(0)
        config_class = transformers.GPT2Config if "GPT2" in class_name else transformers.BertConfig
        config = config_class(
            vocab_size=len(VOCABULARY), hidden_size=16, num_hidden_layers=1, num_attention_heads=2, **config_options
        )
        model = getattr(transformers, class_name)(config).eval()
        with torch.no_grad():
            edit_weights(model)
        token_ids = {token: token_id for token_id, token in enumerate(VOCABULARY)}
        tokenizer = transformers.BertTokenizer(vocab=token_ids, bos_token="[CLS]")
        directory = tmp_path / class_name
        model.save_pretrained(directory)
        tokenizer.save_pretrained(directory)
        return str(directory), model

    return save_model
