"""The reported perplexity of a trained variational model is an upper bound on the true one."""

import math
import random

import pytest

from emojax.evaluation.held_out_data import EvaluationConfig, load_held_out_data
from emojax.training.run_setup import train
from tests.support import toy
from tests.support.runs import load_model, read_run_settings, read_step_metrics
from tests.support.scores import compute_perplexities

WORDS = [*"bcdefghjk", "love"]
REPLY_LENGTH = 3
TRUE_PERPLEXITY = len(WORDS) ** (REPLY_LENGTH / (REPLY_LENGTH + 1))
"""Each reply is `REPLY_LENGTH` uniformly random words, and then an EOS token of probability 1."""


def write_random_corpus(directory):
    rng = random.Random(0)
    for split, record_count in {"train": 2000, "valid": 20, "test": 500}.items():
        replies = [" ".join(rng.choices(WORDS, k=REPLY_LENGTH)) for _ in range(record_count)]
        records = [{"context": "go", "response": reply, "emotion": "x"} for reply in replies]
        toy.write_json_lines(directory / f"{split}.jsonl", records)


@pytest.mark.slow
def test_perplexity_exceeds_the_true_value_when_the_posterior_encodes_the_reply(toy_run, tmp_path):
    write_random_corpus(tmp_path)
    workdir = tmp_path / "run"
    overrides = {"data": str(tmp_path), "steps": 10_000, "pretrain_steps": 0, "valid_every": 10_000}
    train(workdir, read_run_settings(toy_run) | overrides, stop_after=300)  # the KL weight is still near 0
    last_record = read_step_metrics(workdir)[300]
    reconstruction_perplexity = math.exp(last_record["loss"] - last_record["kl"])
    assert reconstruction_perplexity < TRUE_PERPLEXITY / 2  # so the latent variables do leak the reply

    model = load_model(workdir)
    examples = load_held_out_data(model.run, EvaluationConfig()).examples
    one_sample = compute_perplexities(model, examples, 1, 64)
    many_samples = compute_perplexities(model, examples, 100, 64)
    assert many_samples["ppl_reconstruction"] < TRUE_PERPLEXITY < many_samples["ppl"]
    assert many_samples["ppl"] < one_sample["ppl"]
    assert many_samples["ppl"] < many_samples["ppl_elbo"]
