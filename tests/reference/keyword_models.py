"""A reference implementation of E-SCBA and its baselines in float64 NumPy, one reply and one token at a time.

It reads the parameters of the optimized implementation, and shares no code with it. Sequences are Python lists.
"""

import numpy as np
from scipy.special import expit, log_softmax, softmax

from emojax.text.vocabulary import END, START, TURN

STATE_SUM_DIVISOR = 8
EMOTION_STATE_COUNT = 4


def apply_affine(layer, **inputs):
    """Returns W [inputs] + b. `inputs` must name exactly the blocks of `layer`."""
    assert inputs.keys() == layer.keys() - {"bias"}
    return sum(vector @ layer[name] for name, vector in inputs.items()) + layer.get("bias", 0)


def apply_gru_cell(gru, state, **inputs):
    """Returns the state that follows `state`, given `inputs`."""
    reset_gate, update_gate = np.split(expit(apply_affine(gru["gates"], state=state, **inputs)), 2)
    candidate = np.tanh(apply_affine(gru["candidate"], state=reset_gate * state, **inputs))
    return (1 - update_gate) * state + update_gate * candidate


def run_gru(gru, embeddings, initial_state=None):
    """Returns the state after each of `embeddings`. The default `initial_state` is zero."""
    state = np.zeros(len(gru["candidate"]["bias"])) if initial_state is None else initial_state
    states = []
    for embedding in embeddings:
        state = apply_gru_cell(gru, state, word=embedding)
        states.append(state)
    return np.array(states)


def run_encoder(encoder, embeddings):
    """Returns the concatenated states of both directions at each of `embeddings`, and the final states by name."""
    forward_states = run_gru(encoder["forward"], embeddings)
    backward_states = run_gru(encoder["backward"], embeddings[::-1])
    final_states = {"forward": forward_states[-1], "backward": backward_states[-1]}
    return np.hstack([forward_states, backward_states[::-1]]), final_states


def run_decoder_step(decoder, state, previous, memory):
    """Returns the next "state" and, unless `memory` is None, the attention's "context" (Eq. 5-7)."""
    if memory is None:
        return {"state": apply_gru_cell(decoder["gru"], state, previous=previous)}
    score_vector = decoder["score"]["v"][:, 0]
    scores = [np.tanh(apply_affine(decoder["attention"], state=state, memory=value)) @ score_vector for value in memory]
    context = softmax(scores) @ memory
    return {"state": apply_gru_cell(decoder["gru"], state, previous=previous, context=context), "context": context}


def score_token(head, token_id, signals):
    """Returns the log-probability of `token_id` under `head`, which takes some of `signals`."""
    inputs = {name: signal for name, signal in signals.items() if name in head["scores"]}
    return log_softmax(apply_affine(head["scores"], **inputs))[token_id]


def score_segment(params, decoder_name, final_states, memory, first_input, token_ids):
    """Returns the log-probability of each of `token_ids` and of the EOS token, when they follow `first_input`."""
    decoder = params[decoder_name]
    state = np.tanh(apply_affine(decoder["gru"]["bridge"], **final_states))
    log_probabilities = []
    for previous_id, token_id in zip([first_input, *token_ids], [*token_ids, END], strict=True):
        previous = params["words"][previous_id]
        signals = run_decoder_step(decoder["gru"], state, previous, memory)
        log_probabilities.append(score_token(decoder["head"], token_id, signals | {"previous": previous}))
        state = signals["state"]
    return log_probabilities


def score_keyword(predictor, post_states, category, keyword_id, dictionary_ids, candidate_ids):
    """Returns the log-probability of `keyword_id` in a softmax over a subset of a dictionary (Eq. 1 or 2)."""
    state_sum = post_states.sum(0) / STATE_SUM_DIVISOR
    logits = apply_affine(predictor["scores"], memory=state_sum, category=predictor["categories"][category])
    candidate_logits = [logits[dictionary_ids.index(candidate_id)] for candidate_id in candidate_ids]
    return log_softmax(candidate_logits)[candidate_ids.index(keyword_id)]


def compute_log_probability(model_name, params, dictionaries, post, reply, emotion, topic):
    """Computes the joint log-probability of a reply's keywords and segments.

    Args:
        model_name: "e_scba", "s2s_stw", "s2s_sew" or "s2s_aw".
        params: The model's parameters.
        dictionaries: The `KeywordDictionaries`.
        post: The token ids of the post.
        reply: The token ids of the reply, without the EOS token.
        emotion: The emotion id of the reply.
        topic: The index of the post's most probable LDA topic.

    Returns:
        The log-probability, given the post, `emotion` and `topic`.
    """
    emotion_word_ids = dictionaries.keyword_ids["emotion"].tolist()
    topic_word_ids = dictionaries.keyword_ids["topic"].tolist()
    # The keyword is the rarest dictionary word of the reply, which has the largest id.
    emotion_keyword = max(token_id for token_id in reply if token_id in emotion_word_ids)
    topic_keyword = max(token_id for token_id in reply if token_id in topic_word_ids)
    states, final_states = run_encoder(params["encoder"], params["words"][post])

    log_probability = 0
    if "emotion_predictor" in params:
        predictor = params["emotion_predictor"]["keyword"]
        _, candidate_ids = dictionaries.emotions[emotion]
        log_probability += score_keyword(predictor, states, emotion, emotion_keyword, emotion_word_ids, candidate_ids)
    if "topic_predictor" in params:
        predictor = params["topic_predictor"]["keyword"]
        log_probability += score_keyword(predictor, states, topic, topic_keyword, topic_word_ids, topic_word_ids)

    emotion_position = reply.index(emotion_keyword)
    topic_position = reply.index(topic_keyword)
    if model_name == "e_scba":
        return log_probability + score_e_scba(params, final_states, reply, emotion_position, topic_position)
    if model_name == "s2s_aw":
        return log_probability + score_asynchronous(params, post, reply, topic_position)
    keyword_position = emotion_position if model_name == "s2s_sew" else topic_position
    return log_probability + score_synchronous(params, post, reply, keyword_position)


def score_e_scba(params, post_final_states, reply, emotion_position, topic_position):
    """Returns the log-probability of the three segments and the direction of `reply`, given its keywords."""
    is_backward = emotion_position < topic_position
    if is_backward:
        reply = reply[::-1]
        emotion_position = len(reply) - 1 - emotion_position
        topic_position = len(reply) - 1 - topic_position
    emotion_keyword = reply[emotion_position]
    topic_keyword = reply[topic_position]
    embeddings = params["words"]

    # Steps I and II: Eq. 3-7.
    initial_state = np.tanh(apply_affine(params["emotion_bridge"], **post_final_states))
    emotion_states = run_gru(params["emotion_gru"], embeddings[[emotion_keyword] * EMOTION_STATE_COUNT], initial_state)
    middle = reply[topic_position + 1 : emotion_position]
    log_probabilities = score_segment(params, "middle", post_final_states, emotion_states, topic_keyword, middle)

    # Step III: Eq. 8 and 9.
    core_embeddings = embeddings[reply[topic_position : emotion_position + 1]]
    forward_state = {"forward": run_gru(params["core_reader"]["forward"], core_embeddings)[-1]}
    backward_state = {"backward": run_gru(params["core_reader"]["backward"], core_embeddings[::-1])[-1]}
    emotion_side = reply[emotion_position + 1 :]
    topic_side = reply[:topic_position][::-1]
    log_probabilities += score_segment(params, "emotion_side", forward_state, None, emotion_keyword, emotion_side)
    log_probabilities += score_segment(params, "topic_side", backward_state, None, topic_keyword, topic_side)

    # The direction selector: Eq. 10-11.
    forward_sum = run_gru(params["direction_reader"]["forward"], embeddings[reply]).sum(0)
    backward_sum = run_gru(params["direction_reader"]["backward"], embeddings[reply[::-1]]).sum(0)
    state_sums = np.concatenate([forward_sum, backward_sum]) / STATE_SUM_DIVISOR
    (backward_probability,) = expit(apply_affine(params["direction"], memory=state_sums))
    return sum(log_probabilities) + np.log(backward_probability if is_backward else 1 - backward_probability)


def encode_post(params, encoder_name, post):
    """Returns the states at the tokens of `post` other than turn separators, and the final states."""
    states, final_states = run_encoder(params[encoder_name], params["words"][post])
    return states[[token_id != TURN for token_id in post]], final_states


def score_asynchronous(params, post, reply, keyword_position):
    """Returns S2S-AW's log-probability of the tokens of `reply` on both sides of `keyword_position`."""
    memory, final_states = encode_post(params, "encoder", post)
    left_side = reply[:keyword_position][::-1]
    left_log_probabilities = score_segment(params, "backward", final_states, memory, reply[keyword_position], left_side)
    memory, final_states = encode_post(params, "forward_encoder", post)
    reply_log_probabilities = score_segment(params, "forward", final_states, memory, START, reply)
    return sum(left_log_probabilities) + sum(reply_log_probabilities[keyword_position + 1 :])


def score_synchronous(params, post, reply, keyword_position):
    """Returns S2S-STW's or S2S-SEW's log-probability of the tokens of `reply` on both sides of `keyword_position`."""
    memory, final_states = encode_post(params, "encoder", post)
    state = np.tanh(apply_affine(params["decoder"]["bridge"], **final_states))
    sides = (reply[: keyword_position + 1][::-1], reply[keyword_position:])  # each begins with the keyword
    log_probability = 0
    for step in range(max(map(len, sides))):
        previous = np.concatenate([params["words"][side[step] if step < len(side) else END] for side in sides])
        signals = run_decoder_step(params["decoder"], state, previous, memory)
        state = signals["state"]
        for side_index, side in enumerate(sides):
            if step < len(side):
                log_probability += score_token(params[f"sides_{side_index}"], [*side, END][step + 1], signals)
    return log_probability
