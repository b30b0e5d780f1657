"""Evaluation scores in a run's TensorBoard directory."""

import dataclasses

import pytest

import emojax
from emojax.runs.run_directory import RunDirectory
from emojax.tracking.scores import log_scores
from tests.support.events import read_points


@pytest.mark.slow
def test_scores_are_logged_only_when_they_are_saved_in_the_run(workdir, tmp_path):
    responder = emojax.load(workdir)
    earlier_paths = set(workdir.glob("tensorboard/scores/*"))
    emojax.score(responder, replies=8, samples=1, output=tmp_path / "elsewhere")
    scores = emojax.score(responder, replies=8, samples=1)

    (event_path,) = set(workdir.glob("tensorboard/scores/*")) - earlier_paths
    points = read_points(event_path)
    assert {step for step, _, _ in points} == {responder.model.step}
    expected = {f"test/paper/{name}": scores[name] for name in scores["intervals"]}
    assert {name: value for _, name, value in points} == pytest.approx(expected)


def test_export_receives_no_event_file(toy_run, tmp_path):
    export = dataclasses.replace(RunDirectory.read(toy_run.workdir), path=tmp_path, exported=True)
    log_scores(export, {"test/paper/ppl": 2.0}, 300)
    assert not list(tmp_path.iterdir())
