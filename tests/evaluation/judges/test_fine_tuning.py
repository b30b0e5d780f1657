"""The `judge` command, with a tiny local base model."""

import json

import pytest

from emojax.errors import UserError
from tests.support import toy


@pytest.mark.slow
def test_judge_command_trains_classifier_that_evaluate_uses(
    save_tiny_model, toy_run, toy_data, tmp_path, run_command_in_process
):
    # Each length-sorted toy batch has a single label. With dropout as well, so small a model may never separate two.
    base_directory, _ = save_tiny_model(
        "BertModel", initializer_range=0.2, hidden_dropout_prob=0, attention_probs_dropout_prob=0
    )
    judge_directory = tmp_path / "judge"
    judge_flags = [f"--data={toy_data}", f"--base={base_directory}", f"--output={judge_directory}"]
    judge_flags += ["--learning-rate=0.003", "--batch-size=8", "--epochs=6"]
    metadata = json.loads(run_command_in_process("judge", *judge_flags))
    assert metadata["accuracy"] == 1
    assert metadata["train_texts"] == 600
    assert metadata["test_texts"] == 200
    with pytest.raises(UserError, match=r"--output=.* already exists"):
        run_command_in_process("judge", *judge_flags)

    happy_replies = [{"response": toy.REPLIES["happy"].format("Al")}] * 6
    replies_path = toy.write_json_lines(tmp_path / "happy.jsonl", happy_replies)
    evaluate_flags = [f"--workdir={toy_run.workdir}", "--replies=6", f"--replies-from={replies_path}", "--json"]
    scores = json.loads(run_command_in_process("evaluate", *evaluate_flags, f"--judge={judge_directory}"))
    assert scores["emotion_accuracies"] == {"anger": 0, "happy": 1, "sad": 0}
    assert scores["references"]["emotion_accuracy"] == 1
    assert scores["judge"]["accuracy"] == 1
