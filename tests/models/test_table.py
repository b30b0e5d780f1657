"""The model registry."""

import pytest

from emojax import conformance
from emojax.errors import UserError
from emojax.models.table import check_model_import_allowed
from emojax.runs.settings import resolve_new_settings

OPTIONAL_MODULES = {"emotions", "switch", "controller", "emotional", "prior"}


@pytest.mark.parametrize(
    ("model_name", "expected_modules"),
    [
        ("seq2seq", set()),
        ("e_seq2seq", {"emotions"}),
        ("pointer_generator", {"switch"}),
        ("e_pointer_generator", {"emotions", "switch"}),
        ("vrnn", {"prior"}),
        ("vrpg", {"switch", "prior"}),
        ("e_vrpg", {"emotions", "switch", "prior"}),
        ("me_vrpg", {"emotions", "controller", "emotional", "prior"}),
        ("me_vrpg_no_emotion", {"controller", "emotional", "prior"}),
        ("me_vrpg_no_latent", {"emotions", "controller", "emotional"}),
    ],
)
def test_model_has_exactly_the_modules_that_its_switches_enable(model_name, expected_modules):
    """test_equations.py compares each of these models with the paper."""
    _, params = conformance.build_tiny_model(model_name)
    module_names = {*params, *params["decoder"], *params["readout"]}
    assert module_names & OPTIONAL_MODULES == expected_modules
    can_copy = "switch" in expected_modules or "controller" in expected_modules
    assert resolve_new_settings({"model": model_name}).copy == can_copy


@pytest.mark.parametrize(
    ("saved_name", "requested_name", "message"),
    [
        ("mine:MODEL", None, "runs/a holds the custom model mine:MODEL.*pass `model`=mine:MODEL"),
        ("mine:MODEL", "other:MODEL", "runs/a holds the model mine:MODEL, not other:MODEL"),
        ("ecm", "emods", "runs/a holds the model ecm, not emods"),
    ],
)
def test_check_model_import_allowed_rejects_unconfirmed_or_different_name(saved_name, requested_name, message):
    with pytest.raises(UserError, match=message):
        check_model_import_allowed(saved_name, requested_name, "runs/a")
