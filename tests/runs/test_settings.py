"""The order of precedence between presets, models, settings files and overrides."""

import pytest

from emojax.runs.settings import merge_overrides, resolve_new_settings


@pytest.mark.parametrize(("file_model", "flag_model"), [("me_vrpg", "e_vrpg"), ("me_vrpg_no_latent", "me_vrpg")])
def test_merge_overrides_discards_the_switches_of_a_settings_file_when_the_model_changes(file_model, flag_model):
    file_settings = resolve_new_settings({"model": file_model, "seed": 3}).to_json()
    actual = resolve_new_settings(merge_overrides(file_settings, {"model": flag_model}))
    assert actual == resolve_new_settings({"model": flag_model, "seed": 3})
