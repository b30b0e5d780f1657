"""The pages of the papers' comparisons, and their verdicts."""

import importlib
import shutil

import numpy as np
import pytest

from emojax.evaluation.report import EvaluationReport
from emojax.evaluation.systems import SystemRuns
from emojax.metrics.bootstrap import Estimate
from tests.support.paths import REPOSITORY_ROOT

EXPERIMENTS_DIRECTORY = REPOSITORY_ROOT / "experiments"


@pytest.fixture(autouse=True)
def add_experiments_to_path(monkeypatch):
    monkeypatch.syspath_prepend(EXPERIMENTS_DIRECTORY)


def build_system(name, dist2_values):
    """Returns a system with one run for each of `dist2_values`, and no variance over test examples."""
    scores = [{"dist2": Estimate(value, np.full(10, value))} for value in dist2_values]
    return SystemRuns(name, [EvaluationReport(name, {}, {}, {}, run_scores, None, {}, None) for run_scores in scores])


@pytest.mark.parametrize(
    ("dist2_values", "expected_margin", "expected_verdict"),
    [
        ([0.39, 0.41], "0.2", "holds"),
        ([0.19, 0.21], "0.2", "does not hold"),
        ([0.15, 0.25], "1.0", "within noise"),
        ([0.30, 0.50], "2.0", "within noise"),
    ],
)
def test_verdict_on_the_diversity_ratio_allows_for_seed_variance(dist2_values, expected_margin, expected_verdict):
    systems = {"e_scba": build_system("e_scba", dist2_values), "seq2seq": build_system("seq2seq", [0.1])}
    (paragraph,) = importlib.import_module("paper.e_scba_page").build_diversity_paragraph(systems)
    assert f"noise margin of {expected_margin} " in paragraph
    assert paragraph.endswith(f": {expected_verdict}.")


@pytest.mark.parametrize(
    ("name", "module_name"),
    [
        ("empathetic_dialogues", "paper.me_vrpg_page"),
        ("topical_chat", "paper.me_vrpg_page"),
        ("keywords_empathetic_dialogues", "paper.e_scba_page"),
        ("keywords_lccc", "paper.e_scba_page"),
    ],
)
def test_recorded_page_is_generated_from_the_recorded_results(name, module_name, tmp_path):
    results_directory = shutil.copytree(EXPERIMENTS_DIRECTORY / "results" / name, tmp_path / name)
    importlib.import_module(module_name).write_page(results_directory, tmp_path / "page.md")
    assert (tmp_path / "page.md").read_bytes() == (EXPERIMENTS_DIRECTORY / f"{name}.md").read_bytes()
