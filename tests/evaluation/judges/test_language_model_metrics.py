"""Disfluency and relevance under a tiny random language model, against an unbatched calculation."""

import json
import shutil

import numpy as np
import pytest

from emojax.evaluation.held_out_data import EvaluationExample
from emojax.evaluation.scorer import ResourceConfig, Scorer
from emojax.metrics.text_metrics import WordFrequencies
from tests.evaluation.judges.conftest import VOCABULARY
from tests.support import tiny, toy

EXAMPLE_COUNT = 40  # more than one batch
WORDS = VOCABULARY[VOCABULARY.index("hate") :]


def sample_tokens(rng):
    return rng.choice(WORDS, rng.integers(1, 6)).tolist()


def test_disfluency_and_relevance_match_token_by_token_calculation(save_tiny_model, torch):
    directory, model = save_tiny_model("GPT2LMHeadModel", initializer_range=0.5)

    def compute_log_probability(tokens, context=()):
        token_ids = [VOCABULARY.index(token) for turn in [["[CLS]"], *context] for token in turn]
        log_probability = 0
        for token_id in map(VOCABULARY.index, tokens):
            log_probability += model(torch.tensor([token_ids])).logits[0, -1].log_softmax(-1)[token_id].item()
            token_ids.append(token_id)
        return log_probability

    rng = np.random.default_rng(0)
    contexts = [[sample_tokens(rng) for _ in range(1 + index % 3)] for index in range(EXAMPLE_COUNT)]
    references = [sample_tokens(rng) for _ in contexts]
    replies = [[], *(sample_tokens(rng) for _ in contexts[1:])]
    examples = [
        EvaluationExample(index, index, context, reference, "other", "other")
        for index, (context, reference) in enumerate(zip(contexts, references, strict=True))
    ]
    scorer = Scorer(ResourceConfig(fluency=directory))
    result = scorer.score_replies(examples, replies, WordFrequencies([]), tiny.VOCABULARY)

    threshold = np.percentile([compute_log_probability(tokens) / len(tokens) for tokens in references], 10)
    expected_flags = [not reply or compute_log_probability(reply) / len(reply) < threshold - 1e-5 for reply in replies]
    assert 1 < sum(expected_flags) < EXAMPLE_COUNT
    assert result.reply_values["disfluent"] == expected_flags
    assert result.estimates["disfluent"].value == pytest.approx(np.mean(expected_flags))

    expected_gains = [
        compute_log_probability(reply, context) - compute_log_probability(reply)
        for reply, context in zip(replies, contexts, strict=True)
    ]
    assert result.reply_values["relevance"] == pytest.approx(expected_gains, abs=1e-4)
    assert result.estimates["relevance"].value == pytest.approx(np.mean(expected_gains), abs=1e-4)


def test_compare_accepts_saved_scores_without_disfluency_and_relevance(
    save_tiny_model, toy_run, tmp_path, run_command_in_process
):
    directory, _ = save_tiny_model("GPT2LMHeadModel", initializer_range=0.5)
    replies_path = toy.write_json_lines(tmp_path / "new.jsonl", [{"response": "i hate paris"}, {"response": ""}])
    flags = [f"--workdir={toy_run.workdir}", "--replies=2", f"--replies-from={replies_path}", f"--fluency={directory}"]
    scores = json.loads(run_command_in_process("evaluate", *flags, "--json"))
    records = [json.loads(line) for line in (tmp_path / "new.scored" / "replies.test.jsonl").read_text().splitlines()]
    assert records[1]["disfluent"] is True
    assert scores["relevance"] == pytest.approx(records[0]["relevance"] / 2)

    old_scores_path = shutil.copytree(tmp_path / "new.scored", tmp_path / "old.scored") / "scores.test.json"
    old_report = json.loads(old_scores_path.read_text())
    for section in ("scores", "references"):
        del old_report[section]["disfluent"], old_report[section]["relevance"]
    old_scores_path.write_text(json.dumps(old_report))
    table = run_command_in_process("compare", tmp_path / "new.scored", tmp_path / "old.scored")
    header, _, new_row, old_row, *_ = table.splitlines()
    assert header.endswith("| Disfluent | Relevance |")
    assert new_row.endswith(f"| {scores['disfluent']:.3f} | {scores['relevance']:.2f} |")
    assert old_row.endswith("| - | - |")
