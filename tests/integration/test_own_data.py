"""Training on a user's files and generating replies, in Chinese and with SentencePiece subwords."""

import random

import numpy as np
import pytest

import emojax
from emojax.errors import UserError
from emojax.training.run_setup import train
from tests.support.files import write_file

pytestmark = pytest.mark.slow

# Without latent variables, training has a single phase, and compiles a single training step.
SETTINGS = {
    "latent": False,
    "encoder_size": 32,
    "decoder_size": 32,
    "attention_size": 32,
    "emotion_size": 8,
    "steps": 200,
    "batch_size": 16,
    "buckets": 1,
    "valid_examples": 32,
    "learning_rate": 0.01,
}
CHINESE_REPLIES = {"happy": "我很高兴见到{}。", "sad": "我也想念{}，真难过。"}  # noqa: RUF001


def write_chinese_corpus(directory):
    """Writes an unlabeled corpus whose replies repeat a random name from the context, and returns its path."""
    rng = random.Random(0)
    lines = ["context,response"]
    for _ in range(400):
        name = "".join(rng.choices("bcdfghk", k=7))
        reply = rng.choice(list(CHINESE_REPLIES.values())).format(name)
        lines.append(f"你认识{name}吗,{reply}")
    return write_file(directory, "a.csv", "\n".join(lines))


def test_model_trained_on_chinese_copies_name_from_context_with_or_without_spaces(tmp_path):
    data_path = write_chinese_corpus(tmp_path)
    lexicon_path = write_file(tmp_path, "a.txt", "高兴\thappy\n难过\tsad")
    run_directory = tmp_path / "run"
    train(run_directory, SETTINGS | {"word_size": 32, "data": str(data_path), "lexicon": str(lexicon_path)})

    responder = emojax.load(run_directory)
    assert set(responder.model.run.vocabulary.words[-2:]) == {"高兴", "难过"}
    for context in ("你认识小明吗", "你 认识 小明 吗"):
        for emotion, template in CHINESE_REPLIES.items():
            assert responder.respond(context, emotion, style="paper").text == template.format("小明")


def test_sentencepiece_model_loads_word_vectors_copies_names_and_has_emotional_mode(toy_data, tmp_path):
    vectors_path = write_file(tmp_path, "vectors.txt", "hate " + " ".join(["0.5"] * 24))
    run_directory = tmp_path / "run"
    settings = SETTINGS | {
        "data": str(toy_data),
        "tokenizer": "sentencepiece",
        "vocab_size": 60,
        "max_context_length": 60,
        "vectors": str(vectors_path),
    }
    with pytest.raises(UserError, match=r"`word_size` is 32, but .* has dimension 24, and covers 1 of"):
        train(run_directory, settings | {"word_size": 32})

    train(run_directory, settings, stop_after=1)
    model = emojax.load(run_directory).model
    hate_id = model.run.vocabulary.ids["hate"]
    np.testing.assert_allclose(model.params["words"][hate_id], 0.5, atol=0.01)

    vectors_path.unlink()  # a resumed run does not read the vectors again
    train(run_directory, settings)
    responder = emojax.load(run_directory)
    vocabulary = responder.model.run.vocabulary
    assert len(vocabulary.split_into_subwords(["really"])) > 1
    assert "hate" in vocabulary.words[-vocabulary.emotion_word_count :]
    for name in ("Zoë", "🦜"):
        assert responder.respond(f"Do you know {name}?", "anger", style="paper").text == f"I really hate {name} now."
    assert "emotional" in responder.model.params["readout"]
