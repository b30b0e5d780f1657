"""The ME-VRPG paper's equations in float64 NumPy: one example, one step and one word at a time, with no padding.

This module shares no code with the package. Words are strings, so there are no extended ids either. Variables have
the paper's symbols: h_u is h^U, h is h^Y_t, c is the context vector c_t, e_l is e(l), and y is y_t.
"""

from typing import NamedTuple

import numpy as np


class TokenTerms(NamedTuple):
    """The terms of Eq. 41 for each reply token.

    Attributes:
        log_probabilities: log p(y_t).
        kl: KL(q || p).
        log_ratio: log p(z_t) - log q(z_t).
    """

    log_probabilities: np.ndarray
    kl: np.ndarray
    log_ratio: np.ndarray


def sigmoid(logits):
    """Returns the logistic function of `logits`."""
    return 1 / (1 + np.exp(-logits))


def softmax(logits):
    """Returns the softmax of the vector `logits`."""
    numerators = np.exp(logits - logits.max())
    return numerators / numerators.sum()


def lstm_cell(gates, cell):
    """Returns the next state and cell, from the pre-activation `gates` and the previous `cell`."""
    input_gate, forget_gate, output_gate, candidate = np.split(gates, 4)
    cell = sigmoid(forget_gate) * cell + sigmoid(input_gate) * np.tanh(candidate)  # Eq. 5 and 14
    return sigmoid(output_gate) * np.tanh(cell), cell  # Eq. 6 and 15


def compute_log_density(z, mean, variance):
    """Returns the log-density at `z` of the diagonal Gaussian with `mean` and `variance`."""
    return -0.5 * np.sum(np.log(2 * np.pi * variance) + (z - mean) ** 2 / variance)


class ReferenceModel:
    """ME-VRPG, or with switches disabled, one of the simpler networks.

    Attributes:
        params: The network's parameters, in float64.
        switches: Whether each of `emotion`, `copy`, `latent` and `mode_controller` is enabled.
        generic_words: The generic vocabulary V^G.
        emotion_words: The emotion vocabulary V^E.
        ablation: An (equation number, input name) pair to set to zero, by which tests show that they would detect it.
    """

    def __init__(self, params, switches, generic_words, emotion_words, ablation=None):
        self.params = params
        self.switches = switches
        self.generic_words = generic_words
        self.emotion_words = emotion_words
        self.vocabulary = generic_words + emotion_words
        self.ablation = ablation

    def score_reply(self, context, reply, emotion_id, noise, use_prior=False):
        """Scores one reply by teacher forcing.

        Args:
            context: The context's words, with "<turn>" between turns.
            reply: The reply's words, ending with "<end>".
            emotion_id: The target emotion.
            noise: Standard normal noise for each step.
            use_prior: Whether z_t is sampled from the prior, as in search, instead of the posterior.

        Returns:
            The `TokenTerms`.
        """
        decoder = self.params["decoder"]
        h_u, h = self.encode_context(context)
        positions = [position for position, word in enumerate(context) if word != "<turn>"]
        e_l = self.params["emotions"][emotion_id] if self.switches["emotion"] else None
        z = np.zeros(noise.shape[1]) if self.switches["latent"] else None
        cell = np.zeros_like(h)
        c = np.zeros_like(h_u[0])

        step_terms = []
        for t, y in enumerate(reply):
            previous = self.embed_word(reply[t - 1] if t else "<start>")
            gates = self.apply_layer(33, decoder["gates"], previous=previous, state=h, emotion=e_l, context=c, latent=z)
            h, cell = lstm_cell(gates, cell)

            kl = 0.0
            log_ratio = 0.0
            if self.switches["latent"]:
                inputs = {"previous": previous, "state": h, "emotion": e_l}
                mu_q, var_q = self.compute_gaussian(27, decoder["posterior"], target=self.embed_word(y), **inputs)
                mu_p, var_p = self.compute_gaussian(30, decoder["prior"], **inputs)
                z = mu_p + np.sqrt(var_p) * noise[t] if use_prior else mu_q + np.sqrt(var_q) * noise[t]
                kl = np.sum(np.log(np.sqrt(var_p / var_q)) + (var_q + (mu_q - mu_p) ** 2) / (2 * var_p) - 0.5)  # Eq. 41
                log_ratio = compute_log_density(z, mu_p, var_p) - compute_log_density(z, mu_q, var_q)

            scores = []
            for i in positions:
                hidden = self.apply_layer(34, decoder["attention"], state=h, emotion=e_l, memory=h_u[i], latent=z)
                scores.append(decoder["score"]["v"][:, 0] @ np.tanh(hidden))  # Eq. 34
            alpha = dict(zip(positions, softmax(np.array(scores)), strict=True))  # Eq. 17
            c = sum(alpha[i] * h_u[i] for i in positions)  # Eq. 18

            can_emit_target = y in self.vocabulary or (self.switches["copy"] and y in context)
            target = y if can_emit_target else "<unknown>"
            p_copy = sum(alpha[i] for i in positions if context[i] == target)  # Eq. 22 and 38
            p_y = self.compute_word_probability(target, p_copy, previous, h, c, z, e_l)
            step_terms.append((np.log(p_y), kl, log_ratio))
        return TokenTerms(*np.array(step_terms).T)

    def encode_context(self, context):
        """Returns h^U_i for each word of `context`, and h^Y_0."""
        forward = self.run_encoder_lstm("forward", context)
        backward = self.run_encoder_lstm("backward", context[::-1])[::-1]
        h_u = [np.concatenate(states) for states in zip(forward, backward, strict=True)]  # Eq. 7
        bridge = self.params["encoder"]["bridge"]
        h_0 = np.tanh(self.apply_layer(8, bridge, forward=forward[-1], backward=backward[0]))  # Eq. 8, projected
        return h_u, h_0

    def run_encoder_lstm(self, direction, words):
        """Returns the state of the LSTM for `direction` after each of `words`."""
        layer = self.params["encoder"][direction]
        h = np.zeros(len(layer[direction]))
        cell = np.zeros_like(h)
        states = []
        for word in words:
            gates = self.apply_layer(1, layer, word=self.embed_word(word), **{direction: h})  # Eq. 1-4
            h, cell = lstm_cell(gates, cell)
            states.append(h)
        return states

    def compute_gaussian(self, equation, layers, **inputs):
        """Returns the mean and variance that `layers` compute from `inputs`: Eq. 27-29 or 30-32, by `equation`."""
        h_z = self.apply_layer(equation, layers["hidden"], **inputs)
        mean, log_variance = np.split(self.apply_layer(equation + 1, layers["moments"], hidden=h_z), 2)
        return mean, np.exp(log_variance)

    def compute_word_probability(self, y, p_copy, previous, h, c, z, e_l):
        """Returns p(y_t) by Eq. 37, or without the mode controller, by Eq. 23."""
        readout = self.params["readout"]
        mode_inputs = {"previous": previous, "state": h, "context": c, "latent": z, "emotion": e_l}

        def compute_softmax_probability(words, logits):
            return softmax(logits)[words.index(y)] if y in words else 0.0

        if self.switches["mode_controller"]:
            p_modes = softmax(self.apply_layer(36, readout["controller"], **mode_inputs))
            f_g = self.apply_layer(39, readout["generic"], state=h, context=c, latent=z)
            f_e = self.apply_layer(40, readout["emotional"], state=h, context=c, emotion=e_l, latent=z)
            p_generic = compute_softmax_probability(self.generic_words, f_g)
            p_emotional = compute_softmax_probability(self.emotion_words, f_e)
            p_given_mode = [p_copy, p_generic, p_emotional] if self.switches["copy"] else [p_generic, p_emotional]
            return p_modes @ p_given_mode  # Eq. 37
        f_v = self.apply_layer(19, readout["generic"], state=h, context=c, emotion=e_l, latent=z)
        p_s = sigmoid(self.apply_layer(35, readout["switch"], **mode_inputs)[0]) if self.switches["copy"] else 1.0
        return p_s * compute_softmax_probability(self.vocabulary, f_v) + (1 - p_s) * p_copy  # Eq. 20 and 23

    def embed_word(self, word):
        """Returns e(`word`)."""
        return self.params["words"][self.vocabulary.index(word if word in self.vocabulary else "<unknown>")]

    def apply_layer(self, equation, layer, **inputs):
        """Returns W[a; b; ...] + b of `layer`, which is that of `equation`, for those `inputs` that are not None."""
        inputs = {name: vector for name, vector in inputs.items() if vector is not None}
        assert set(inputs) == set(layer) - {"bias"}
        for name, vector in inputs.items():
            if self.ablation == (equation, name):
                inputs[name] = np.zeros_like(vector)
        weights = np.concatenate([layer[name] for name in inputs]).T
        return weights @ np.concatenate(list(inputs.values())) + layer.get("bias", 0)
