"""The target emotion and the banned phrases of `RequestEncoder`."""

import pytest

import emojax
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.request_encoding import Request, RequestEncoder
from emojax.training.run_setup import train
from tests.support import toy


def test_banned_number_with_comma_does_not_ban_its_digit_groups(responder):
    model = responder.model
    encoder = RequestEncoder(model, model.run.load_statistics(), GenerationConfig(banned=["1,000"]))
    request = Request([["Hi"]], None)
    assert not encoder.satisfies_constraints("It costs 1,000 now.", request)
    assert encoder.satisfies_constraints("It costs 1 now.", request)


@pytest.mark.slow
def test_respond_selects_emotion_from_last_turn_when_none_is_requested(tmp_path):
    emotion_by_verb = {"won": "happy", "lost": "sad", "waited": "other", "sat": "other"}
    records = [
        {"context": f"I {verb} it, n{index}", "response": f"So {emotion}", "emotion": emotion}
        for index in range(300)
        for verb, emotion in emotion_by_verb.items()
    ]
    data_path = toy.write_json_lines(tmp_path / "news.jsonl", records)
    sizes = {f"{name}_size": 4 for name in ("word", "encoder", "decoder", "attention")}
    train(tmp_path / "run", {"data": str(data_path), "model": "e_seq2seq", "steps": 1, "buckets": 1, **sizes})

    responder = emojax.load(tmp_path / "run")
    actual = {verb: responder.respond(["I lost it", f"I {verb}"], style="paper").emotion for verb in emotion_by_verb}
    assert actual == emotion_by_verb
    assert responder.respond("I lost", style="paper", allowed_emotions=["happy", "other"]).emotion == "other"
