"""Fine-tunes a tiny backbone on the toy corpus with planted private values, and runs the commands on the result."""

import json
import shutil

import numpy as np
import pytest

import emojax
from emojax.data.config import DataConfig
from emojax.data.corpus_cache import load_corpus
from emojax.errors import UserError
from emojax.models.family import FROZEN_KEY
from emojax.text.backbone.files import read_backbone_tensors
from emojax.training.run_setup import train
from tests.support import toy
from tests.support.backbone import PRETRAINED_NAME, write_backbone
from tests.support.runs import assert_trees_equal, load_model, train_with_cached_steps
from tests.support.serving import assert_batch_equals_responder

PLANTED_VALUES = (PRETRAINED_NAME, "5551234567", "ann@example.com")
"""Values that one conversation repeats. The tokenizer can spell all of them, the first with a single subword."""
STEP_COUNT = 150
SEARCH_OPTIONS = {"style": "paper"}


def write_planted_corpus(directory, planted_values):
    """Writes the toy corpus, with one more training dialogue whose replies contain `planted_values`."""
    directory.mkdir()
    toy.write_corpus(directory)
    reply = "So glad that {} is here! I miss {} and {} too.".format(*planted_values)
    turns = [{"text": text, "emotion": "happy"} for text in ["What is new?", reply] * 5]
    with (directory / "train.jsonl").open("a") as train_file:
        print(json.dumps({"turns": turns}), file=train_file)
    return str(directory)


@pytest.fixture(scope="module")
def overrides(tmp_path_factory):
    directory = tmp_path_factory.mktemp("backbone")
    return {
        "backbone": write_backbone(directory / "backbone", num_decoder_layers=1),
        "data": write_planted_corpus(directory / "data", PLANTED_VALUES),
        "steps": STEP_COUNT,
        "learning_rate": 0.01,
        "buckets": 1,
        "valid_examples": 16,
        "valid_every": STEP_COUNT,
    }


@pytest.fixture(scope="module")
def workdir(overrides, tmp_path_factory):
    """A run that was paused, and then resumed after the backbone's directory was deleted."""
    directory = tmp_path_factory.mktemp("backbone_run")
    backbone = shutil.copytree(overrides["backbone"], directory / "backbone")
    run_overrides = overrides | {"backbone": str(backbone)}
    train_with_cached_steps(directory / "run", run_overrides, stop_after=50)
    shutil.rmtree(backbone)
    train_with_cached_steps(directory / "run", run_overrides)
    return directory / "run"


def test_training_data_does_not_depend_on_the_spelling_of_private_values(overrides, tmp_path):
    other_data = write_planted_corpus(tmp_path / "data", ("Zelda", "9998887776", "bob@example.org"))
    corpus, other_corpus = (
        load_corpus(DataConfig(data=data, backbone=overrides["backbone"])) for data in (overrides["data"], other_data)
    )
    assert corpus.vocabulary == other_corpus.vocabulary
    assert corpus.fingerprint == other_corpus.fingerprint


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"backbone": "/missing"}, "neither a directory nor a hub name"),
        ({"model": "ecm"}, "`model`=ecm cannot use a `backbone`"),
        ({"vectors": "glove.txt"}, "`vectors` cannot be used"),
    ],
)
def test_unusable_backbone_is_rejected_before_the_run_directory_exists(overrides, tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path / "run", overrides | changes)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_resumed_run_equals_an_uninterrupted_one_and_keeps_the_frozen_tables(overrides, workdir, tmp_path):
    train_with_cached_steps(tmp_path / "run", overrides)
    model = load_model(workdir)
    assert_trees_equal(model.params, load_model(tmp_path / "run").params)

    vocabulary = model.run.vocabulary
    tensors = read_backbone_tensors(overrides["backbone"])
    row = vocabulary.backbone.pretrained_ids[vocabulary.words[-1]]
    np.testing.assert_array_equal(model.params[FROZEN_KEY]["words"][-1], tensors["shared.weight"][row])
    np.testing.assert_array_equal(model.params[FROZEN_KEY]["emotional"][-1], tensors["lm_head.weight"][row])


@pytest.mark.slow
def test_export_copies_from_the_context_and_never_replies_with_a_planted_value(
    workdir, tmp_path, run_command_in_process
):
    run_command_in_process("export", f"--workdir={workdir}", f"--output={tmp_path / 'export'}")
    responder = emojax.load(tmp_path / "export")
    for emotion, name in zip(toy.REPLIES, ["Qzwxv", "Zo\u00eb", "\U0001f984"], strict=True):
        reply = responder.respond(f"Do you know {name}?", emotion, **SEARCH_OPTIONS)
        assert reply.text == toy.REPLIES[emotion].format(name)
        assert reply.kinds[reply.tokens.index(name)] == "copied"

    # The ban must also cover the capitalized subword with which every such reply begins.
    reply = responder.respond("Do you know Qux?", "happy", banned="so", beam_size=1, **SEARCH_OPTIONS)
    assert "So" not in reply.tokens

    texts = [reply.text for reply in responder.nbest("What is new?", "happy", n=5, **SEARCH_OPTIONS)]
    assert not [text for text in texts for value in PLANTED_VALUES if value in text]


@pytest.mark.slow
def test_batch_with_different_options_equals_the_responder(workdir):
    cases = [
        ("Do you know Qux?", {"emotion": "happy", "banned": ("so",), "n": 2}),
        ("What is new?", {"emotion": "sad", "max_length": 4}),
        ("Do you know Zed?", {"emotion": "anger", "n": 5}),
    ]
    assert_batch_equals_responder(emojax.load(workdir), SEARCH_OPTIONS, cases)


@pytest.mark.slow
def test_evaluate_scores_the_run(workdir, run_command_in_process):
    flags = [f"--workdir={workdir}", "--style=paper", "--replies=4", "--samples=2", "--json"]
    scores = json.loads(run_command_in_process("evaluate", *flags))
    assert scores["ppl"] < 2


@pytest.mark.slow
def test_fine_tuning_a_run_needs_no_backbone_files(overrides, workdir, tmp_path):
    inherited_overrides = {name: value for name, value in overrides.items() if name != "backbone"}
    fine_tuning_overrides = inherited_overrides | {"init_from": str(workdir), "steps": 1, "learning_rate": 0.0}
    train_with_cached_steps(tmp_path / "run", fine_tuning_overrides)
    assert_trees_equal(load_model(tmp_path / "run").params, load_model(workdir).params)
