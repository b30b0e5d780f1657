"""The paths in the settings of an export."""

import dataclasses

from emojax.runs.export import export_model
from emojax.runs.run_directory import RunDirectory
from tests.support.runs import load_model


def test_export_model_keeps_only_the_file_name_of_each_corpus(toy_run, tmp_path):
    model = load_model(toy_run.workdir)
    settings = dataclasses.replace(model.run.settings, data=["/home/ada/a, b.csv", "chitchat"])
    export_model(dataclasses.replace(model, run=dataclasses.replace(model.run, settings=settings)), tmp_path / "export")
    assert RunDirectory.read(tmp_path / "export").settings.data == ("a, b.csv", "chitchat")
