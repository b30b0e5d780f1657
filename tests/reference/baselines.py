"""ECM, EmoDS, MojiTalk and TA-Seq2Seq in float64 NumPy: one example and one step at a time, with no padding.

This module shares no code with the package. Each `score_MODEL` function takes the parameters, the token ids of one
context and reply, the emotion id, the latent noise, and an `ablation`: the name of a mechanism to remove, by which
tests show that they would detect it. It returns the reply tokens' log-probabilities, and the other loss terms by name.
"""

import numpy as np

from tests.reference.me_vrpg import compute_log_density, lstm_cell, sigmoid, softmax

PAD = 0
START = 2
TURN = 4
GUIDANCE_WEIGHT = 0.05
TOPIC_WORD_PRIOR = 0.01


def apply_layer(layer, **inputs):
    """Returns W[a; b; ...] + b of `layer` for `inputs`."""
    assert set(inputs) == set(layer) - {"bias"}
    return sum(vector @ layer[name] for name, vector in inputs.items()) + layer.get("bias", 0)


def run_encoder(encoder, embeddings):
    """Returns the states of the bidirectional LSTM `encoder` at each of `embeddings`, and their summary."""

    def run_lstm(direction, inputs):
        state = np.zeros(len(encoder[direction][direction]))
        cell = np.zeros_like(state)
        states = []
        for embedding in inputs:
            state, cell = lstm_cell(apply_layer(encoder[direction], word=embedding, **{direction: state}), cell)
            states.append(state)
        return states

    forward = run_lstm("forward", embeddings)
    backward = run_lstm("backward", embeddings[::-1])[::-1]
    summary = np.tanh(apply_layer(encoder["bridge"], forward=forward[-1], backward=backward[0]))
    return np.concatenate([forward, backward], axis=1), summary


def encode_context(params, context):
    """Returns the attention memory of `context`, without its turn separators, and its summary."""
    memory, summary = run_encoder(params["encoder"], params["words"][context])
    return memory[context != TURN], summary


def compute_context_vector(decoder, memory, **query):
    """Returns the result of the additive attention of `decoder` over `memory` for `query`."""
    scores = np.tanh(apply_layer(decoder["attention"], memory=memory, **query)) @ decoder["score"]["v"][:, 0]
    return softmax(scores) @ memory


def iterate_steps(params, reply):
    """Yields the previous token's embedding and the target id for each token of `reply`."""
    yield from zip(params["words"][[START, *reply[:-1]]], reply, strict=True)


def get_word_list(readout, list_index):
    """Returns the token ids in the list `list_index` of `readout`, and the layer that scores them."""
    padded_ids = readout["lists"]["words"][list_index].astype(int)
    columns = list_index * len(padded_ids) + np.flatnonzero(padded_ids != PAD)
    layer = {name: block[..., columns] for name, block in readout["lists"]["scores"].items()}
    return padded_ids[padded_ids != PAD], layer


def mix_emotion_softmax(readout, emotion_id, is_enabled, **signals):
    """Returns the next token's distribution, and the weight alpha and the token ids of the emotion's softmax."""
    emotion_word_ids, emotion_layer = get_word_list(readout, emotion_id)
    logits = apply_layer(readout["generic"], **signals)
    if not is_enabled or not len(emotion_word_ids):
        return softmax(logits), 0.0, []
    alpha = sigmoid(apply_layer(readout["selector"], **signals)[0])
    logits[emotion_word_ids] = -np.inf
    distribution = (1 - alpha) * softmax(logits)
    distribution[emotion_word_ids] = alpha * softmax(apply_layer(emotion_layer, **signals))
    return distribution, alpha, emotion_word_ids


def score_ecm(params, context, reply, emotion_id, noise, ablation):
    """Scores a reply with the Emotional Chatting Machine."""
    decoder = params["decoder"]
    memory, state = encode_context(params, context)
    cell = np.zeros_like(state)
    context_vector = np.zeros(memory.shape[1])
    emotion = params["emotions"][emotion_id] * (ablation != "embedding")
    internal_memory = decoder["feelings"][emotion_id]

    log_probabilities = []
    selector_loss = 0
    for previous, target in iterate_steps(params, reply):
        inputs = {"previous": previous, "emotion": emotion, "state": state, "context": context_vector}
        read_gate = 1 if ablation == "read gate" else sigmoid(apply_layer(decoder["reading"], **inputs))
        gated_memory = read_gate * internal_memory * (ablation != "internal memory")
        state, cell = lstm_cell(apply_layer(decoder["gates"], **inputs, aid=gated_memory), cell)
        write_gate = 1 if ablation == "write gate" else sigmoid(apply_layer(decoder["writing"], state=state))
        internal_memory = write_gate * internal_memory
        context_vector = compute_context_vector(decoder, memory, state=state, emotion=emotion)
        distribution, alpha, emotion_word_ids = mix_emotion_softmax(
            params["readout"], emotion_id, ablation != "external memory", state=state, context=context_vector
        )
        log_probabilities.append(np.log(distribution[target]))
        selector_loss -= np.log(alpha if target in emotion_word_ids else 1 - alpha)
    return log_probabilities, {"selector": selector_loss, "memory": np.linalg.norm(internal_memory)}


def score_emods(params, context, reply, emotion_id, noise, ablation):
    """Scores a reply with EmoDS."""
    decoder = params["decoder"]
    _, summary = encode_context(params, context)
    state = summary
    cell = apply_layer(decoder["first_cell"], summary=summary)
    emotion_word_ids, _ = get_word_list(params["readout"], emotion_id)
    lexicon_embeddings = params["words"][emotion_word_ids]

    log_probabilities = []
    expected_embeddings = []
    for previous, target in iterate_steps(params, reply):
        lexicon_vector = np.zeros_like(previous)
        if len(lexicon_embeddings) and ablation != "lexicon attention":
            scores = apply_layer(decoder["score"], summary=summary, word=lexicon_embeddings, state=state)[:, 0]
            lexicon_vector = softmax(sigmoid(scores)) @ lexicon_embeddings
        state, cell = lstm_cell(apply_layer(decoder["gates"], previous=previous, state=state, aid=lexicon_vector), cell)
        distribution, *_ = mix_emotion_softmax(
            params["readout"], emotion_id, ablation != "emotion softmax", state=state
        )
        log_probabilities.append(np.log(distribution[target]))
        expected_embeddings.append(distribution @ params["words"])

    emotion_probabilities = softmax(apply_layer(params["classifier"], word=np.mean(expected_embeddings, axis=0)))
    guidance_loss = -GUIDANCE_WEIGHT * np.log(emotion_probabilities[emotion_id])
    return log_probabilities, {"guidance": guidance_loss * (ablation != "classifier loss")}


def score_mojitalk(params, context, reply, emotion_id, noise, ablation):
    """Scores a reply with MojiTalk's conditional variational autoencoder."""

    def compute_gaussian(layers, **inputs):
        shared_hidden = np.maximum(apply_layer(layers["shared"], **inputs), 0)

        def compute_moment(index):
            hidden = np.maximum(apply_layer(layers[f"branches_{index}"], hidden=shared_hidden), 0)
            return np.tanh(apply_layer(layers[f"moments_{index}"], hidden=hidden))

        return compute_moment(0), np.exp(compute_moment(1))

    memory, summary = encode_context(params, context)
    condition = {"summary": summary, "emotion": params["emotions"][emotion_id] * (ablation != "embedding")}
    _, reply_summary = run_encoder(params["reply_encoder"], params["words"][reply])
    mu_q, var_q = compute_gaussian(
        params["posterior"], reply=reply_summary * (ablation != "reply encoder"), **condition
    )
    mu_p, var_p = compute_gaussian(params["prior"], **condition)
    z = mu_q + np.sqrt(var_q) * noise

    decoder = params["decoder"]
    state, cell = np.split(apply_layer(params["first"], latent=z * (ablation != "sentence latent"), **condition), 2)
    state = np.tanh(state)
    context_vector = np.zeros(memory.shape[1])
    log_probabilities = []
    for previous, target in iterate_steps(params, reply):
        gates = apply_layer(decoder["gates"], previous=previous, state=state, context=context_vector)
        state, cell = lstm_cell(gates, cell)
        context_vector = compute_context_vector(decoder, memory, state=state)
        distribution = softmax(apply_layer(params["readout"]["generic"], state=state, context=context_vector))
        log_probabilities.append(np.log(distribution[target]))

    bag_loss = -np.log(softmax(apply_layer(params["bag"], latent=z, **condition))[reply]).sum()
    return log_probabilities, {
        "bag_of_words": bag_loss * (ablation != "bag of words"),
        "kl": 0.5 * np.sum(np.log(var_p / var_q) + (var_q + (mu_q - mu_p) ** 2) / var_p - 1),
        "log_ratio": compute_log_density(z, mu_p, var_p) - compute_log_density(z, mu_q, var_q),
    }


def score_ta_seq2seq(params, context, reply, emotion_id, noise, ablation):
    """Scores a reply with Topic-aware Seq2Seq."""
    topic_counts = params["topic_counts"]
    smoothed_counts = topic_counts + TOPIC_WORD_PRIOR
    word_probabilities = smoothed_counts / smoothed_counts.sum(0)
    counted_ids = [token_id for token_id in context if topic_counts[token_id].any()]
    topic = np.argmax(topic_counts.sum(0) * word_probabilities[counted_ids].prod(0))
    topic_word_ids, topic_layer = get_word_list(params["readout"], 0 if ablation == "topic of the context" else topic)
    topic_vectors = topic_counts[topic_word_ids] / topic_counts[topic_word_ids].sum(1, keepdims=True)

    decoder = params["decoder"]
    memory, summary = encode_context(params, context)
    state = summary
    cell = np.zeros_like(state)
    context_vector = np.zeros(memory.shape[1])
    log_probabilities = []
    for previous, target in iterate_steps(params, reply):
        hidden = np.tanh(apply_layer(decoder["topic_attention"], aid=topic_vectors, summary=summary, state=state))
        topic_weights = softmax(hidden @ decoder["topic_score"]["v"][:, 0])
        topic_context = topic_weights @ topic_vectors * (ablation != "joint attention")
        gates = apply_layer(decoder["gates"], previous=previous, state=state, context=context_vector, aid=topic_context)
        state, cell = lstm_cell(gates, cell)
        context_vector = compute_context_vector(decoder, memory, state=state)

        signals = {"state": state, "previous": previous, "context": context_vector}
        numerators = np.exp(apply_layer(params["readout"]["generic"], **signals))
        if ablation != "biased output":
            numerators[topic_word_ids] += np.exp(apply_layer(topic_layer, **signals))
        log_probabilities.append(np.log(numerators[target] / numerators.sum()))
    return log_probabilities, {}


SCORE_FUNCTIONS = {"ecm": score_ecm, "emods": score_emods, "mojitalk": score_mojitalk, "ta_seq2seq": score_ta_seq2seq}
