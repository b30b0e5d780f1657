"""Transferring parameters to a new vocabulary and new labels, as `init_from` does."""

import dataclasses
import logging
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from flax import traverse_util

import emojax
from emojax import conformance
from emojax.evaluation.held_out_data import EvaluationConfig, load_held_out_data
from emojax.models.table import MODELS
from emojax.runs.loaded_model import build_family, compute_abstract_params
from emojax.runs.run_directory import RunDirectory
from emojax.runs.settings import resolve_new_settings
from emojax.text.keyword_dictionaries import KeywordDictionaries
from emojax.text.vocabulary import SPECIAL_TOKENS, Vocabulary
from emojax.training.run_setup import plan_run, train
from emojax.training.settings_resolution import resolve_settings
from emojax.training.warm_start import transfer_params
from tests.support import toy

LABELS = list("abcdefgh")
PERMUTATION = [*range(len(SPECIAL_TOKENS)), *range(12, 4, -1), *range(17, 12, -1)]
"""Reverses the generic words of `conformance.VOCABULARY`, and separately its emotion words."""
DISTINCT_ARCHITECTURES = [*(name for name, model in MODELS.items() if model.fixed), "me_vrpg"]


@pytest.mark.slow
def test_train_with_init_from_replies_as_the_source_does_when_token_and_label_ids_change(toy_run, tmp_path, caplog):
    new_records = [
        {"context": f"Brr, winter {index}", "response": "Brr, winter scares me.", "emotion": "fear"}
        for index in range(400)
    ]
    data_path = toy.write_json_lines(tmp_path / "new.jsonl", [*toy.generate_records(200, 5), *new_records])
    # One step at a learning rate of 0 saves the transferred parameters unchanged.
    overrides = {"data": str(data_path), "init_from": str(toy_run.workdir), "steps": 1, "learning_rate": 0}
    with caplog.at_level(logging.INFO, "emojax"):
        train(tmp_path / "run", overrides | {"buckets": 1})
    assert "1 are new: fear" in caplog.text
    assert "winter" in caplog.text

    source = emojax.load(toy_run.workdir)
    fine_tuned = emojax.load(tmp_path / "run")
    assert source.emotions.index("sad") != fine_tuned.emotions.index("sad")
    assert source.model.run.vocabulary.ids["sorry"] != fine_tuned.model.run.vocabulary.ids["sorry"]
    assert fine_tuned.respond("Do you know Ada?", "sad", style="paper").text == "Sorry, I miss Ada too."


def test_fine_tuning_on_two_corpora_keeps_the_source_words_and_can_resume_and_evaluate(toy_run, tmp_path):
    data_paths = []
    for word in ("winter", "night"):
        records = [
            {"context": f"Brr {word} {index}", "response": f"{word} scares me, a@example.com", "emotion": "sad"}
            for index in range(60)
        ]
        data_paths.append(str(toy.write_json_lines(tmp_path / f"{word}, new.jsonl", records)))
    run = plan_run(tmp_path, resolve_settings({"data": data_paths, "init_from": str(toy_run.workdir)})).run
    source_words = set(RunDirectory.read(toy_run.workdir).vocabulary.ids)
    assert run.vocabulary.ids.keys() >= source_words | {"winter", "night"}
    assert "a@example.com" not in run.vocabulary.ids

    run.write()
    saved_run = RunDirectory.read(tmp_path)
    assert plan_run(tmp_path, resolve_settings({}, saved_run)).run == run
    assert len(load_held_out_data(saved_run, EvaluationConfig()).examples) == 6


def build_original_vocabulary():
    """Returns `conformance.VOCABULARY`, with a keyword list, possibly empty, for each of `LABELS`."""
    dictionaries = conformance.VOCABULARY.dictionaries
    keyword_lists = [keyword_ids for _, keyword_ids in dictionaries.emotions]
    keyword_lists += [()] * (len(LABELS) - len(keyword_lists))
    dictionaries = dataclasses.replace(dictionaries, emotions=tuple(zip(LABELS, keyword_lists, strict=True)))
    return dataclasses.replace(conformance.VOCABULARY, dictionaries=dictionaries)


def permute_vocabulary(vocabulary):
    """Returns `vocabulary` with its words in the order of `PERMUTATION`, and its labels and topics reversed."""

    def permute_ids(token_ids):
        return tuple(PERMUTATION.index(token_id) for token_id in token_ids)

    original = vocabulary.dictionaries
    dictionaries = KeywordDictionaries(
        tuple((label, permute_ids(keyword_ids)) for label, keyword_ids in reversed(original.emotions)),
        tuple(permute_ids(keyword_ids) for keyword_ids in reversed(original.topics)),
        original.lda,
    )
    words = tuple(vocabulary.words[token_id] for token_id in PERMUTATION)
    return Vocabulary(words, vocabulary.emotion_word_count, dictionaries=dictionaries)


def make_fake_run(settings, vocabulary, labels):
    return SimpleNamespace(settings=settings, vocabulary=vocabulary, data=SimpleNamespace(emotions=labels))


@pytest.mark.parametrize("model", DISTINCT_ARCHITECTURES)
def test_transfer_params_restores_the_parameters_after_permuting_words_and_labels_and_back(model):
    # Every layer size equals the number of labels, so no axis can be identified by its length alone.
    sizes = {f"{name}_size": len(LABELS) for name in conformance.SIZES}
    settings = resolve_new_settings({"model": model, "topics": 2, "topic_words": 4, **sizes})
    vocabulary = build_original_vocabulary()
    original_run = make_fake_run(settings, vocabulary, LABELS)
    permuted_run = make_fake_run(settings, permute_vocabulary(vocabulary), LABELS[::-1])
    abstract_params = compute_abstract_params(build_family(settings, vocabulary, len(LABELS), "float32"))
    params = jax.tree.map(lambda leaf: np.random.default_rng(leaf.size).normal(size=leaf.shape), abstract_params)
    zero_params = jax.tree.map(np.zeros_like, params)

    permuted_params = transfer_params(SimpleNamespace(run=original_run, params=params), permuted_run, zero_params)
    np.testing.assert_array_equal(permuted_params["words"], params["words"][PERMUTATION])

    permuted_model = SimpleNamespace(run=permuted_run, params=permuted_params)
    restored_params = transfer_params(permuted_model, original_run, zero_params)
    is_restored_by_path = traverse_util.flatten_dict(jax.tree.map(np.array_equal, restored_params, params), sep="/")
    unrestored_paths = [path for path, is_restored in is_restored_by_path.items() if not is_restored]
    assert all("lists" in path for path in unrestored_paths), unrestored_paths  # word lists are recomputed from data
