"""Batches of requests with different options, compared with `Responder.nbest` on each request alone."""

import dataclasses

import pytest

from emojax.errors import UserError
from emojax.inference.batch_generator import BatchGenerator
from emojax.inference.fixed_shapes import MAX_EXTRA_BANNED_COUNT
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.responder import Responder
from emojax.runs.loaded_model import build_family
from tests.support import tiny
from tests.support.paths import REPOSITORY_ROOT
from tests.support.runs import load_model
from tests.support.serving import assert_batch_equals_responder

CONTEXT = "Yesterday I met Zoë at the market."
KEYWORD_RUN = REPOSITORY_ROOT / "tests" / "fixtures" / "runs" / "keywords"


def prepare_request(responder, generator, n=1, **options):
    return generator.prepare_request(responder.request(CONTEXT), n, GenerationConfig(**options))


def test_best_style_batch_equals_the_responder(random_responder):
    cases = [
        (CONTEXT, {"n": 20}),
        (CONTEXT, {"n": 20, "seed": 1, "temperature": 1.5, "top_p": 0.5, "emotion": "sad"}),
        (["Hello there.", "Do you know Ada?"], {"n": 20, "trigger": "Ada"}),
        (CONTEXT, {"n": 20, "max_length": 3, "banned": ("market", "Zoë", "I met", "met Zoë at")}),
    ]
    assert_batch_equals_responder(random_responder, {"banned": ("market",)}, cases)


def test_paper_style_batch_equals_the_responder_if_top_k_is_less_than_the_beam(random_responder):
    cases = [
        (CONTEXT, {"n": 5, "seed": 2}),
        (CONTEXT, {"n": 5, "temperature": 1.0}),
        (CONTEXT, {"n": 5, "temperature": 1.0, "trigger": "market"}),
    ]
    assert_batch_equals_responder(random_responder, {"style": "paper", "top_k": 3}, cases)


@pytest.mark.slow
@pytest.mark.parametrize("model_name", ["e_scba", "s2s_stw"])
def test_keyword_model_obeys_the_max_length_of_each_request(model_name):
    model = load_model(KEYWORD_RUN)
    run = model.run
    settings = dataclasses.replace(run.settings, model=model_name)
    family = build_family(settings, run.vocabulary, len(run.data.emotions), "float32")
    params = tiny.sample_params(family)  # they rarely generate EOS, so that the limit takes effect
    responder = Responder(dataclasses.replace(model, family=family, params=params))
    cases = [(context, {"n": 5, "max_length": 4}) for context in (CONTEXT, "Hello.", "I like it.")]
    assert_batch_equals_responder(responder, {"style": "paper"}, cases)


def test_prepare_request_rejects_a_max_length_without_room_for_the_keywords():
    responder = Responder(load_model(KEYWORD_RUN))
    with pytest.raises(UserError, match="`max_length` must be at least 2"):
        prepare_request(responder, BatchGenerator(responder, GenerationConfig()), max_length=1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"batch_size": 16}, [1, 4, 16]), ({"batch_size": 1}, [1, 4]), ({"batch_size": 20, "draws": 3}, [3, 12, 18])],
)
def test_row_counts_fit_whole_requests(responder, options, expected):
    assert BatchGenerator(responder, GenerationConfig(**options)).row_counts == expected


@pytest.mark.parametrize(
    ("styles", "expected"),
    [
        (["best"] * 2, [0]),
        (["best"] * 3, [0, 1, 2]),
        (["best"] * 6, [0, 1, 2, 3]),
        (["paper", "best", "paper", "best", "paper"], [0, 2, 4]),
    ],
)
def test_select_batch_takes_the_oldest_style_and_avoids_mostly_padded_batches(responder, styles, expected):
    generator = BatchGenerator(responder, GenerationConfig(batch_size=16))
    assert generator.select_batch([prepare_request(responder, generator, style=style) for style in styles]) == expected


def test_prepare_request_rejects_what_the_fixed_shapes_cannot_hold(responder):
    generator = BatchGenerator(responder, GenerationConfig())
    with pytest.raises(UserError, match="`n` must be at most 5 in the paper style"):
        prepare_request(responder, generator, n=6, style="paper")

    words = responder.model.run.vocabulary.words[-6:]
    phrases = [f"{first} {second}" for first in words for second in words]
    prepare_request(responder, generator, banned=phrases[:MAX_EXTRA_BANNED_COUNT])
    with pytest.raises(UserError, match="`banned` expands to 36"):
        prepare_request(responder, generator, banned=phrases)
