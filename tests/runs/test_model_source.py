"""Which edits change the digest of a model's source."""

import importlib
import shutil
import site
import sys
import types

import pytest

from emojax.errors import UserError
from emojax.models.table import MODELS
from emojax.runs.model_source import compute_source_digest
from emojax.training.settings_resolution import resolve_settings
from tests.support.custom_models import write_module

MODEL_NAME = "study.variant:MODEL"
SOURCES = {
    "study/__init__.py": "",
    "study/variant.py": """
import os

import numpy

import shared_layers
from emojax.models.network import Network
from emojax.models.table import model_of

from . import losses

WEIGHT = float(os.environ.get("WEIGHT", 0.1))


class Variant(Network):
    "A docstring."
    KL_SCALE = WEIGHT

    def finish(self, score, *arguments):
        from study.nested.lazy import adjust_score
        return adjust_score(score)


MODEL = model_of(Variant)
""",
    "study/losses.py": "from .constants import SCALE\n",
    "study/constants.py": "SCALE = 2\n",
    "study/nested/lazy.py": "def adjust_score(score):\n    return score\n",
    "study/plots.py": "",
    "shared_layers.py": "",
}


def compute_reloaded_digest():
    importlib.reload(sys.modules["study.variant"])
    return compute_source_digest(MODEL_NAME)


@pytest.fixture
def original_digest(module_directory):
    for name, source in SOURCES.items():
        write_module(module_directory / name, source)
    return compute_source_digest(MODEL_NAME)


@pytest.mark.parametrize("file_name", [name for name in SOURCES if name != "study/plots.py"])
def test_digest_covers_each_module_that_the_model_imports(module_directory, original_digest, file_name):
    (module_directory / file_name).write_text(SOURCES[file_name] + "\nsize = 3\n")
    assert compute_source_digest(MODEL_NAME) == original_digest  # the process still runs the old code
    assert compute_reloaded_digest() != original_digest
    assert "study.nested" not in sys.modules


def test_digest_ignores_comments_docstrings_formatting_and_other_files(module_directory, original_digest):
    source = SOURCES["study/variant.py"].replace("A docstring.", "Another.").replace('"', "'").replace(" = ", "=")
    (module_directory / "study/variant.py").write_bytes(f"\ufeff# comment{source}".replace("\n", "\r\n").encode())
    (module_directory / "study/plots.py").write_text("size = 3\n")
    assert compute_reloaded_digest() == original_digest


def test_digest_ignores_the_location_of_the_files(module_directory, original_digest, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(shutil.copytree(module_directory, tmp_path / "copy"))
    for name in [name for name in sys.modules if name.startswith(("study", "shared_layers"))]:
        del sys.modules[name]
    assert compute_source_digest(MODEL_NAME) == original_digest
    assert sys.modules["study.variant"].__file__.startswith(str(tmp_path / "copy"))


def test_digest_covers_a_constant_that_is_read_from_the_environment(original_digest, monkeypatch):
    monkeypatch.setenv("WEIGHT", "0.2")
    del sys.modules["study.variant"]
    assert compute_source_digest(MODEL_NAME) != original_digest


def test_digest_of_an_installed_model_covers_only_its_own_package(module_directory, original_digest, monkeypatch):
    monkeypatch.setattr(site, "getusersitepackages", lambda: str(module_directory))
    installed_digest = compute_reloaded_digest()
    (module_directory / "shared_layers.py").write_text("size = 3\n")
    assert compute_reloaded_digest() == installed_digest
    (module_directory / "study/constants.py").write_text("SCALE = 3\n")
    assert compute_reloaded_digest() != installed_digest


def test_digest_is_that_of_other_python_versions(module_directory):
    """Python 3.12 computed the expected value. Its `ast.unparse` quotes this f-string differently."""
    source = "from emojax.models.table import MODELS\nMODEL = MODELS['ecm']\nname = f\"{ {'a': 1}['a'] }\"\n"
    write_module(module_directory / "quoted.py", source)
    assert compute_source_digest("quoted:MODEL") == "faef5c6a8190"


def test_built_in_models_share_a_digest_only_if_they_share_their_code():
    digests = {name: compute_source_digest(name) for name in ("me_vrpg", "seq2seq", "ecm", "emods", "e_scba")}
    assert digests.pop("seq2seq") == digests["me_vrpg"]
    assert len(set(digests.values()) - {None}) == 4


def test_training_rejects_a_model_without_a_source_file(monkeypatch):
    module = types.ModuleType("notebook_cell")
    module.MODEL = MODELS["seq2seq"]
    monkeypatch.setitem(sys.modules, "notebook_cell", module)
    with pytest.raises(UserError, match=r"has no source file.*define it in a \.py file"):
        resolve_settings({"model": "notebook_cell:MODEL"})
