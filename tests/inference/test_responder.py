"""The public methods of `Responder`, on the model of the toy corpus."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from emojax.errors import UserError
from emojax.inference.reply import MODES
from emojax.text.vocabulary import END, START, UNKNOWN
from tests.support import toy
from tests.support.runs import replace_params

CONTEXT = "Yesterday I met Zoë at the market."
parametrize_style = pytest.mark.parametrize("style", ["best", "paper"])


@pytest.mark.parametrize("style", ["paper", pytest.param("best", marks=pytest.mark.slow)])
def test_respond_all_copies_names_that_are_absent_from_training_data(responder, toy_data, style):
    records = toy.parse_json_lines((toy_data / "test.jsonl").read_text())
    training_text = (toy_data / "train.jsonl").read_text()
    assert not any(record["name"] in training_text for record in records)
    requests = [responder.request(record["context"], record["emotion"]) for record in records]
    pairs = list(zip(records, responder.respond_all(requests, style=style, batch_size=3), strict=True))
    assert np.mean([record["name"] in reply.tokens for record, reply in pairs]) >= 0.95
    assert np.mean([record["response"] == reply.text for record, reply in pairs]) >= 0.95


@pytest.mark.parametrize("name", ["Zoë", "McZyx", "zork", "🦜"])
def test_respond_spells_copied_word_as_in_context(responder, name):
    assert responder.respond([f"Do you know {name}?"], emotion="Happy").text == f"So glad that {name} is here!"


def test_respond_copies_no_special_token_when_copying_is_forced(responder):
    params = jax.tree.map(np.array, responder.model.params)
    params["readout"]["controller"]["bias"][:] = 100, -100, -100
    copying_responder = replace_params(responder, params)
    reply = copying_responder.respond(["i flew", "Zyxair"], style="paper", block_repeats=1, min_length=3, max_length=3)
    assert "Zyxair" in reply.tokens
    assert sorted(reply.text.lower().split()) == ["flew", "i", "zyxair"]
    assert reply.cut_off


def test_respond_keeps_latest_tokens_of_long_context(responder):
    turns = ["Hello there. " * 5000, "Do you know Newt?"]
    assert responder.respond(["Do you know Old?", *turns], "sad") == responder.respond(turns, "sad")


def test_respond_reports_mode_and_attention_of_each_token(responder):
    reply = responder.respond(CONTEXT, "anger")
    token_modes = dict(zip(reply.tokens, reply.kinds, strict=True))
    assert token_modes.items() >= {("Zoë", "copied"), ("hate", "emotional"), ("now", "generic")}
    trace = reply.trace
    assert [MODES[index] for index in trace.modes.argmax(1)] == list(reply.kinds)
    np.testing.assert_allclose([trace.modes.sum(1), trace.attention.sum(1)], 1, atol=1e-5)
    assert trace.context[trace.attention[3].argmax()] == "Zoë"
    assert reply.log_probability <= trace.log_probabilities.sum() <= 0


def test_respond_all_depends_on_seed_but_not_on_batch(random_responder):
    records = toy.generate_records(8, seed=9)
    requests = [random_responder.request(record["context"], record["emotion"]) for record in records]

    def generate_texts(options, requests=requests, **overrides):
        return [reply.text for reply in random_responder.respond_all(requests, **(options | overrides))]

    best_options = {"draws": 4, "beam_size": 2, "batch_size": 12}  # three requests in a batch
    best_texts = generate_texts(best_options)
    assert generate_texts(best_options, batch_size=1) == best_texts
    assert generate_texts(best_options, requests[::-1])[::-1] == best_texts
    assert generate_texts(best_options, seed=1) != best_texts

    paper_options = {"style": "paper", "batch_size": 3}
    paper_texts = generate_texts(paper_options)
    assert generate_texts(paper_options, batch_size=1) == paper_texts
    assert generate_texts(paper_options, seed=1) != paper_texts

    noiseless_options = best_options | {"latent_temperature": 0, "temperature": 0}
    assert generate_texts(noiseless_options, seed=1) == generate_texts(noiseless_options)


def test_nbest_returns_distinct_replies_in_descending_score(responder):
    replies = responder.nbest(CONTEXT, "happy", 7, style="paper")
    assert len({reply.text for reply in replies}) == 7
    assert replies[0] == responder.respond(CONTEXT, "happy", style="paper")
    scores = [reply.log_probability / (len(reply.tokens) + 1) for reply in replies if not reply.cut_off]
    assert scores == sorted(scores, reverse=True)


@parametrize_style
@pytest.mark.parametrize("banned", [["ZOË", "hate"], "zoë, unheard\nreally hate"])
def test_nbest_neither_generates_nor_copies_banned_words(responder, style, banned):
    assert responder.respond(CONTEXT, "anger", style=style).text == "I really hate Zoë now."
    replies = responder.nbest(CONTEXT, "anger", style=style, banned=banned)
    assert replies
    for reply in replies:
        assert "Zoë" not in reply.text
        assert "really hate" not in reply.text


@parametrize_style
@pytest.mark.parametrize("trigger", ["market", "Zoë", "friend"])
def test_nbest_includes_trigger_in_every_reply(responder, style, trigger):
    replies = responder.nbest(CONTEXT, "sad", style=style, trigger=trigger)
    assert replies
    for reply in replies:
        assert trigger.lower() in reply.text.lower()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"emotion": "angry"}, "no emotion 'angry'; it has anger, happy, sad"),
        ({"trigger": "Kim"}, "'Kim' is not in the model's vocabulary, nor in the context"),
        ({"trigger": "the market"}, "must be one token"),
        ({"trigger": "market", "banned": "market"}, "`banned` excludes 'market', which is a trigger or keyword"),
        ({"trigger": "Zoë", "banned": "zoë"}, "`banned` excludes 'Zoë', which is a trigger or keyword"),
        ({"style": "wild"}, "`style` must be one of best, paper"),
        ({"draws": 256}, "`beam_size`=5 times `draws`=256 must be at most 1,024"),
        ({"top_p": 2}, "`top_p` must be from 0 to 1"),
        ({"allowed_emotions": "glad"}, "no emotion 'glad'"),
    ],
)
def test_respond_rejects_invalid_option(responder, options, message):
    with pytest.raises(UserError, match=message):
        responder.respond(CONTEXT, **options)


@pytest.mark.parametrize("context", [[], [""], " \n", [3], None])
def test_respond_rejects_context_without_text(responder, context):
    with pytest.raises(UserError, match="context"):
        responder.respond(context)


def test_score_matches_single_steps_of_network(random_responder):
    actual = random_responder.score("Do you know Ada?", "Sorry Ada, quux.", "sad")

    model = random_responder.model
    ids = model.run.vocabulary.ids
    ada_id = len(model.run.vocabulary) + 3  # the extended id of the context's position 3
    context_ids = np.array([[ids["do"], ids["you"], ids["know"], ada_id, ids["?"]]])
    emotion_ids = np.array([random_responder.emotions.index("sad")])
    target_ids = np.array([ids["sorry"], ada_id, ids[","], UNKNOWN, ids["."], END])
    previous_ids = np.array([START, *target_ids[:-1]])
    latent_noise = np.zeros((1, 1, model.run.settings.latent_size))

    @jax.jit
    def compute_step_log_probabilities(params):
        network = model.family.network(model.family.blueprint)
        encoded, initial_carry = network.apply({"params": params}, context_ids, emotion_ids, method="start")

        def step(carry, step_ids):
            previous_id, target_id = step_ids
            carry, prediction = network.apply(
                {"params": params}, encoded, carry, previous_id.reshape(1, 1), latent_noise, method="step"
            )
            return carry, prediction.distribution.log_probabilities(target_id.reshape(1, 1, 1)).squeeze()

        return jax.lax.scan(step, initial_carry, (previous_ids, target_ids))[1]

    expected = np.asarray(compute_step_log_probabilities(model.params))
    np.testing.assert_allclose(actual.trace.log_probabilities, expected[:-1], atol=1e-4)
    np.testing.assert_allclose(actual.log_probability, expected.sum(), atol=1e-4)


def test_respond_after_warmup_compiles_nothing_and_is_thread_safe(random_responder, caplog):
    static_options = {"draws": 3, "beam_size": 2}  # no other test compiles this search
    contexts = [f"Do you know Al{index}? " * (1 + 3 * index) for index in range(8)]

    def generate_reply(context):
        return random_responder.respond(context, seed=1, top_p=0.5, **static_options)

    with jax.log_compiles():
        random_responder.warmup(**static_options)
        assert "Compiling" in caplog.text
        caplog.clear()
        expected = [generate_reply(context) for context in contexts]
    assert "Compiling" not in caplog.text
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(generate_reply, contexts * 3)) == expected * 3


@pytest.mark.parametrize(
    ("method_name", "arguments"),
    [("respond", ["Hi"]), ("nbest", ["Hi"]), ("respond_all", [[]]), ("nbest_all", [[], 2]), ("warmup", [])],
)
def test_unknown_option_raises_user_error(responder, method_name, arguments):
    with pytest.raises(UserError, match=r"beam_sise.*did you mean beam_size"):
        getattr(responder, method_name)(*arguments, beam_sise=3)


def test_respond_rejects_the_reply_count_of_nbest(responder):
    with pytest.raises(UserError, match='unknown setting "n"'):
        responder.respond("Hi", n=3)
