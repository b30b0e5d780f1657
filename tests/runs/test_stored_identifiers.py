"""Names that are stored in files. Renaming one raises no error when a run is written, but breaks existing runs."""

import json

import jax
import numpy as np
import pytest
from flax import traverse_util

from emojax import conformance
from emojax.models.table import MODELS
from emojax.runs.loaded_model import build_family
from emojax.runs.settings import resolve_new_settings
from tests.support.paths import FIXTURES, STORED_RUNS

RELEASED_RUN = STORED_RUNS / "keywords"
TINY_SIZES = {"word": 6, "emotion": 3, "encoder": 5, "decoder": 7, "attention": 8, "latent": 4, "latent_hidden": 9}


def read_released_shapes(model):
    """Returns the shape of each parameter of `model`, by path, as the code of release 0.4.0 built it."""
    rows = [line.split() for line in (FIXTURES / "parameter_shapes.txt").read_text().splitlines()]
    return {path: shape for name, path, shape in rows if name == model}


def read_json_keys(path, *parent_keys):
    content = json.loads(path.read_text())
    for key in parent_keys:
        content = content[key]
    return set(content)


@pytest.mark.parametrize("model", MODELS)
def test_parameter_paths_and_shapes_match_the_release(model):
    sizes = {f"{name}_size": size for name, size in TINY_SIZES.items()}
    settings = resolve_new_settings({"model": model, "topics": 2, "topic_words": 4, "tie_embeddings": False, **sizes})
    family = build_family(settings, conformance.VOCABULARY, len(conformance.EMOTIONS), "float32")
    params = traverse_util.flatten_dict(jax.eval_shape(family.init, jax.random.key(0)), sep="/")
    actual = {path: "x".join(map(str, leaf.shape)) for path, leaf in params.items()}
    assert actual == read_released_shapes(model)


@pytest.mark.parametrize(
    ("file_name", "parent_keys"),
    [("run.json", ()), ("run.json", ("data",)), ("run.json", ("schedule",)), ("settings.json", ())],
)
def test_json_keys_match_the_release(toy_run, file_name, parent_keys):
    expected = read_json_keys(RELEASED_RUN / file_name, *parent_keys)
    assert read_json_keys(toy_run.workdir / file_name, *parent_keys) >= expected


def test_checkpoint_items_and_progress_keys_match_the_release(toy_run):
    actual = toy_run.workdir / "checkpoints" / "300"
    expected = RELEASED_RUN / "checkpoints" / "400"
    assert {path.name for path in actual.iterdir()} == {path.name for path in expected.iterdir()}
    assert read_json_keys(actual / "progress" / "metadata") == read_json_keys(expected / "progress" / "metadata")


def test_corpus_statistics_keys_match_the_release(toy_run):
    with np.load(toy_run.workdir / "guide.npz") as actual, np.load(RELEASED_RUN / "guide.npz") as expected:
        assert set(actual) == {"content", "of_reply", "of_context"} <= set(expected)
