"""Runs the commands of the two walkthroughs as their pages print them, with a tiny model on the toy corpus."""

import csv
import json
import re
import shlex

import pytest

from emojax.evaluation.report import EvaluationReport
from emojax.runs.model_source import compute_source_digest
from emojax.serving.config import ServerConfig
from tests.support import toy
from tests.support.http import post_request
from tests.support.paths import REPOSITORY_ROOT
from tests.support.runs import read_step_metrics, reuse_traced_steps
from tests.support.serving import start_server_process

pytestmark = pytest.mark.slow

SERVING_PAGE = REPOSITORY_ROOT / "docs" / "walkthrough-serving.md"
MODEL_PAGE = REPOSITORY_ROOT / "docs" / "walkthrough-model.md"


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def read_commands(page):
    """Returns the arguments of each shell command on `page`."""
    return [shlex.split(line) for block in read_code_blocks(page, "sh") for line in block.splitlines()]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """A current directory with the toy corpus as chats.csv, under the header that the serving page shows."""
    (sample_table,) = read_code_blocks(SERVING_PAGE, "csv")
    with (tmp_path / "chats.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, sample_table.splitlines()[0].split(","))
        writer.writeheader()
        for dialogue_id, record in enumerate(toy.generate_records(600, seed=0)):
            writer.writerow({"dialogue": dialogue_id, "speaker": "customer", "text": " ".join(record["context"])})
            writer.writerow(
                {"dialogue": dialogue_id, "speaker": "agent", "text": record["response"], "emotion": record["emotion"]}
            )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@pytest.fixture
def run_page_command(run_command_in_process):
    """Runs `python -m emojax.COMMAND ...`, with additional flags that make training fast, and returns its output."""

    def run_command(arguments, *training_flags):
        program, option, module, *flags = arguments
        assert (program, option) == ("python", "-m")
        if module == "emojax.train":
            flags += [*toy.FLAGS, *training_flags]
        return run_command_in_process(module.removeprefix("emojax."), *flags)

    return run_command


def test_serving_walkthrough_serves_a_reply_in_the_target_emotion(working_directory, run_page_command):
    *emojax_commands, serve_command, curl_command = read_commands(SERVING_PAGE)
    for arguments in emojax_commands:
        run_page_command(arguments, "--no-latent")
    assert (working_directory / "runs" / "mine.replies.test.jsonl").exists()

    assert serve_command[:3] == ["python", "-m", "emojax.serve"]
    _, curl_url, *_, curl_body = curl_command
    assert curl_url == f"localhost:{ServerConfig().port}/v1/chat/completions"
    with start_server_process(*serve_command[3:], "--batch-size=4") as (_, url):
        (choice,) = post_request(f"{url}/v1/chat/completions", json.loads(curl_body))["choices"]
    assert (choice["message"]["content"], choice["emotion"]) == ("So glad that Ada is here!", "happy")


def test_model_walkthrough_compares_two_values_of_a_custom_setting_over_two_seeds(working_directory, run_page_command):
    (module_source,) = read_code_blocks(MODEL_PAGE, "python")
    (working_directory / "sharp_attention.py").write_text(module_source)
    (config_text,) = read_code_blocks(MODEL_PAGE, "yaml")
    (working_directory / "study.yaml").write_text(config_text)
    conformance_command, *emojax_commands = read_commands(MODEL_PAGE)
    assert conformance_command[:2] == ["python", "-c"]
    exec(conformance_command[2], {})

    with reuse_traced_steps():
        *_, comparison = [run_page_command(arguments, "--steps=20") for arguments in emojax_commands]
    score_table, difference_table, _ = comparison.split("\n\n")
    plain_row, sharp_row, _ = (line.replace("**", "").split(" | ") for line in score_table.splitlines()[2:])
    assert plain_row[:2] == ["| sharp_attention:MODEL entropy_weight=0.0", "2"]
    assert sharp_row[:2] == ["| sharp_attention:MODEL entropy_weight=0.1", "2"]
    (difference_row,) = difference_table.splitlines()[2:]
    assert re.fullmatch(r"\| \S+ entropy_weight=0.1( \| [-+][\d.]+ \(p=[\d.]+\)){3} \|", difference_row)

    for name, row, has_penalty in (("plain", plain_row, False), ("sharp", sharp_row, True)):
        workdirs = [working_directory / "runs" / f"{name}_{seed}" for seed in (0, 1)]
        assert (read_step_metrics(workdirs[0])[20]["attention_entropy"] > 0) == has_penalty
        reports = [EvaluationReport.read(workdir / "scores.test.json") for workdir in workdirs]
        first_ppl, second_ppl = (report.scores["ppl"].value for report in reports)
        assert row[2] == f"{(first_ppl + second_ppl) / 2:.1f} ± {abs(first_ppl - second_ppl) / 2**0.5:.1f}"
        assert {report.signature["model_source"] for report in reports} == {compute_source_digest(reports[0].system)}
