"""How layers treat their input names: a disabled input is skipped, and an unknown one raises an error."""

import jax
import numpy as np
import pytest

from emojax.models.layers import concatenate_inputs
from tests.support import tiny

BLUEPRINT = tiny.build_family().blueprint
STATE = np.ones((2, BLUEPRINT.widths["state"]), np.float32)
CONTEXT = np.ones((2, BLUEPRINT.widths["context"]), np.float32)
OUTPUT_SIZE = 3
MISSPELLING_MESSAGE = "unknown input name 'contxt'; expected one of .*context, .*state"


def bind_layer(*input_names):
    """Returns an affine layer over `input_names` whose parameters are all 1."""
    layer = BLUEPRINT.affine(OUTPUT_SIZE, *input_names)
    params = {name: np.ones((input_size, OUTPUT_SIZE), np.float32) for name, input_size in layer.inputs}
    params["bias"] = np.ones(OUTPUT_SIZE, np.float32)
    return layer.bind({"params": jax.device_put(params)})


def test_blueprint_affine_rejects_misspelled_name():
    with pytest.raises(ValueError, match=MISSPELLING_MESSAGE):
        BLUEPRINT.affine(OUTPUT_SIZE, "state", "contxt")


def test_blueprint_affine_skips_disabled_inputs():
    blueprint = BLUEPRINT.without("emotion", "latent")
    layer = blueprint.affine(OUTPUT_SIZE, "state", "emotion", "latent", "hidden", "aid")
    assert layer.inputs == (("state", STATE.shape[1]),)


def test_blueprint_affine_accepts_custom_name_only_when_declared():
    with pytest.raises(ValueError, match="unknown input name 'summary'"):
        BLUEPRINT.affine(OUTPUT_SIZE, "summary")
    assert BLUEPRINT.with_widths(summary=5).affine(OUTPUT_SIZE, "summary").inputs == (("summary", 5),)


def test_affine_kernel_rejects_misspelled_name():
    with pytest.raises(ValueError, match=MISSPELLING_MESSAGE):
        bind_layer("state", "context").kernel("state", "contxt")


def test_affine_kernel_skips_known_signals_that_the_layer_does_not_take():
    assert bind_layer("state").kernel("state", "context", "aid").shape == (STATE.shape[1], OUTPUT_SIZE)


def test_affine_call_rejects_misspelled_name():
    with pytest.raises(ValueError, match=MISSPELLING_MESSAGE):
        bind_layer("state", "context")({"state": STATE, "contxt": CONTEXT})


def test_affine_call_returns_partial_sum_when_an_input_is_omitted():
    actual = bind_layer("state", "previous")({"state": STATE, "context": CONTEXT})
    np.testing.assert_array_equal(actual, STATE.shape[1] + 1)


def test_affine_call_ignores_unknown_signals_when_all_inputs_are_present():
    actual = bind_layer("state")({"state": STATE, "log_attention": CONTEXT})
    np.testing.assert_array_equal(actual, STATE.shape[1] + 1)


def test_concatenate_inputs_rejects_misspelled_name():
    with pytest.raises(ValueError, match=MISSPELLING_MESSAGE):
        concatenate_inputs({"state": STATE, "context": CONTEXT}, "state", "contxt")


def test_concatenate_inputs_rejects_missing_required_signal():
    with pytest.raises(ValueError, match="unknown input name 'context'"):
        concatenate_inputs({"state": STATE}, "state", "context")


def test_concatenate_inputs_skips_disabled_inputs():
    np.testing.assert_array_equal(concatenate_inputs({"state": STATE}, "state", "latent", "aid"), STATE)
