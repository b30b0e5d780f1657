"""ME-VRPG at the paper's sizes, in idiomatic, optimized PyTorch. tools/benchmark_baseline.py times it.

It uses the library's LSTM as the encoder, aligned matrix dimensions, vocabulary heads that run outside the time loop
and only on the rows that need them, a mixture that is evaluated only at the target, and a batched beam search that
shares the encoder's memory between beams.

It is a reference for speed, never for correctness: padding enters the encoder, and beams never end.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pytorch_baseline.batches import BOS, GENERIC_WORD_COUNT, PAD, UNK, Batch
from pytorch_baseline.workload import EMOTION_WORD_COUNT, EMOTIONS, VOCAB_SIZE

WORD_SIZE = 300
MEMORY_SIZE = 600
STATE_SIZE = 300
LATENT_SIZE = 100
HIDDEN_SIZE = 300
EMOTION_SIZE = 100
ATTENTION_SIZE = 300
MODE_COUNT = 3
"""Copy, generic and emotional, in that order."""

BEAM_SIZE = 5
SEARCH_LENGTH = 30

HEAD_SIZE_MULTIPLE = 64
PADDING_COLUMN_BIAS = -1e4
MASKED_LOGIT = -1e9
MIN_COPY_PROBABILITY = 1e-30


class AttentionMemory(NamedTuple):
    """The encoded context, with one row for each example."""

    values: Tensor
    keys: Tensor
    padding_bias: Tensor  # MASKED_LOGIT at padding, and 0 elsewhere


class DecoderOutputs(NamedTuple):
    """What the loss needs of each decoder step. The leading axes are [batch, reply length], or [tokens]."""

    state: Tensor
    attended: Tensor  # the attention's context vector
    latent: Tensor
    posterior: Tensor  # the mean and the log-variance, concatenated
    attention_weights: Tensor
    previous_word: Tensor  # an embedding
    emotion: Tensor  # an embedding
    target_ids: Tensor


def build_vocabulary_head(input_size: int, word_count: int) -> nn.Linear:
    """Returns a projection from `input_size` to `word_count` logits, with masked columns that align its dimension."""
    head = nn.Linear(input_size, math.ceil(word_count / HEAD_SIZE_MULTIPLE) * HEAD_SIZE_MULTIPLE)
    head.bias.data[word_count:] = PADDING_COLUMN_BIAS
    return head


def build_gaussian_network(input_size: int) -> nn.Sequential:
    """Returns a network from `input_size` features to the latent variable's mean and log-variance, concatenated."""
    return nn.Sequential(nn.Linear(input_size, HIDDEN_SIZE), nn.Linear(HIDDEN_SIZE, 2 * LATENT_SIZE))


class BaselineModel(nn.Module):
    """The ME-VRPG network, with its training loss and its beam search."""

    COMPILABLE_METHODS = ("compute_attention", "sample_latent", "compute_output_loss", "compute_distribution")
    """The methods that `torch.compile` is applied to. None contains a time loop."""

    def __init__(self) -> None:
        super().__init__()
        self.word_embedding = nn.Embedding(VOCAB_SIZE, WORD_SIZE)
        self.emotion_embedding = nn.Embedding(len(EMOTIONS), EMOTION_SIZE)
        self.encoder = nn.LSTM(WORD_SIZE, MEMORY_SIZE // 2, batch_first=True, bidirectional=True)
        self.bridge = nn.Linear(MEMORY_SIZE, STATE_SIZE)
        self.decoder_cell = nn.LSTMCell(WORD_SIZE + EMOTION_SIZE + MEMORY_SIZE + LATENT_SIZE, STATE_SIZE)
        self.posterior = build_gaussian_network(2 * WORD_SIZE + STATE_SIZE + EMOTION_SIZE)
        self.prior = build_gaussian_network(WORD_SIZE + STATE_SIZE + EMOTION_SIZE)
        self.attention_key = nn.Linear(MEMORY_SIZE, ATTENTION_SIZE)
        self.attention_query = nn.Linear(STATE_SIZE + EMOTION_SIZE + LATENT_SIZE, ATTENTION_SIZE, bias=False)
        self.attention_score = nn.Linear(ATTENTION_SIZE, 1, bias=False)
        output_size = STATE_SIZE + MEMORY_SIZE + LATENT_SIZE
        self.mode_controller = nn.Linear(WORD_SIZE + output_size + EMOTION_SIZE, MODE_COUNT)
        self.generic_head = build_vocabulary_head(output_size, GENERIC_WORD_COUNT)
        self.emotional_head = build_vocabulary_head(output_size + EMOTION_SIZE, EMOTION_WORD_COUNT)

    def embed_words(self, token_ids: Tensor) -> Tensor:
        """Returns the embeddings of `token_ids`, with that of UNK for an extended id."""
        return self.word_embedding(token_ids.masked_fill(token_ids >= VOCAB_SIZE, UNK))

    def encode_context(self, context: Tensor) -> tuple[AttentionMemory, Tensor]:
        """Returns the attention's memory and the decoder's initial state for the token ids in `context`."""
        # The sequences are not packed: that is the library's fastest path, and sorted batches have little padding.
        values, (final_states, _) = self.encoder(self.embed_words(context))
        padding_bias = torch.where(context == PAD, MASKED_LOGIT, 0.0)
        memory = AttentionMemory(values, self.attention_key(values), padding_bias)
        return memory, self.bridge(torch.cat(tuple(final_states), -1)).float()

    def compute_attention(self, query: Tensor, memory: AttentionMemory) -> tuple[Tensor, Tensor]:
        """Returns the weights over `memory` and the context vectors for `query`, which is [batch, beams, features]."""
        scores = self.attention_score(torch.tanh(memory.keys[:, None] + self.attention_query(query)[:, :, None]))
        scores = scores.squeeze(-1)
        weights = (scores.float() + memory.padding_bias[:, None]).softmax(-1)
        return weights, weights @ memory.values

    @staticmethod
    def sample_latent(moments: Tensor) -> Tensor:
        """Returns a sample of the Gaussian whose mean and log-variance are concatenated in `moments`."""
        mean, log_variance = moments.float().chunk(2, -1)
        return mean + torch.randn_like(mean) * (0.5 * log_variance).exp()

    def compute_loss(self, batch: Batch) -> Tensor:
        """Returns the negative ELBO per example of `batch`, with teacher forcing."""
        memory, state = self.encode_context(batch.context)
        batch_size, reply_length = batch.reply.shape
        target_words = self.embed_words(batch.reply)
        previous_words = self.embed_words(F.pad(batch.reply[:, :-1], (1, 0), value=BOS))
        emotion = self.emotion_embedding(batch.emotion)
        cell = torch.zeros_like(state)
        attended = state.new_zeros(batch_size, MEMORY_SIZE)
        latent = state.new_zeros(batch_size, LATENT_SIZE)

        step_outputs = []
        for previous_word, target_word in zip(previous_words.unbind(1), target_words.unbind(1), strict=True):
            state, cell = self.decoder_cell(torch.cat([previous_word, emotion, attended, latent], -1), (state, cell))
            posterior = self.posterior(torch.cat([previous_word, state, target_word, emotion], -1))
            latent = self.sample_latent(posterior)
            weights, attended = self.compute_attention(torch.cat([state, emotion, latent], -1)[:, None], memory)
            weights = weights[:, 0]
            attended = attended[:, 0]
            step_outputs.append((state, attended, latent, posterior, weights))

        outputs = [torch.stack(tensors, 1) for tensors in zip(*step_outputs, strict=True)]
        outputs += [previous_words, emotion[:, None].expand(-1, reply_length, -1), batch.reply]
        return self.compute_output_loss(DecoderOutputs(*outputs), batch)

    def compute_output_loss(self, padded_outputs: DecoderOutputs, batch: Batch) -> Tensor:
        """Returns the loss of `batch` from the time loop's `padded_outputs`: the heads, the mixture and the KL term."""
        batch_size, reply_length = padded_outputs.target_ids.shape
        state, attended, latent, posterior, attention_weights, previous_word, emotion, target_ids = (
            tensor.flatten(0, 1).index_select(0, batch.token_indices) for tensor in padded_outputs
        )

        def score_targets(head: nn.Linear, features: list[Tensor], row_indices: Tensor, vocab_offset: int) -> Tensor:
            logits = head(torch.cat(features, -1).index_select(0, row_indices))
            scores = -F.cross_entropy(logits, target_ids[row_indices] - vocab_offset, reduction="none")
            return scores.new_full(target_ids.shape, MASKED_LOGIT).index_copy(0, row_indices, scores)

        copy_mask = batch.context[batch.token_indices // reply_length] == target_ids[:, None]
        copy_scores = ((attention_weights * copy_mask).sum(-1) + MIN_COPY_PROBABILITY).log()
        generic_scores = score_targets(self.generic_head, [state, attended, latent], batch.generic_indices, 0)
        emotional_scores = score_targets(
            self.emotional_head, [state, attended, emotion, latent], batch.emotional_indices, GENERIC_WORD_COUNT
        )
        scores_by_mode = torch.stack([copy_scores, generic_scores, emotional_scores], -1)
        mode_logits = self.mode_controller(torch.cat([previous_word, state, attended, latent, emotion], -1))
        log_mode_weights = mode_logits.float().log_softmax(-1)

        posterior_mean, posterior_log_variance = posterior.float().chunk(2, -1)
        prior_mean, prior_log_variance = self.prior(torch.cat([previous_word, state, emotion], -1)).float().chunk(2, -1)
        log_variance_ratio = prior_log_variance - posterior_log_variance
        second_moment = posterior_log_variance.exp() + (posterior_mean - prior_mean) ** 2
        kl_divergence = 0.5 * (log_variance_ratio + second_moment / prior_log_variance.exp() - 1).sum()
        return (kl_divergence - (log_mode_weights + scores_by_mode).logsumexp(-1).sum()) / batch_size

    def compute_distribution(
        self,
        previous_word: Tensor,
        state: Tensor,
        attended: Tensor,
        latent: Tensor,
        emotion: Tensor,
        attention_weights: Tensor,
        context: Tensor,
    ) -> Tensor:
        """Returns each beam's probabilities over its extended vocabulary. Every argument has one row for each beam."""
        mode_logits = self.mode_controller(torch.cat([previous_word, state, attended, latent, emotion], -1))
        mode_weights = mode_logits.float().softmax(-1)
        # Each name is rebound, so that no intermediate tensor of the vocabulary's size stays allocated.
        generic = self.generic_head(torch.cat([state, attended, latent], -1)).float().softmax(-1)
        generic = generic[:, :GENERIC_WORD_COUNT] * mode_weights[:, 1:2]
        emotional = self.emotional_head(torch.cat([state, attended, emotion, latent], -1)).float().softmax(-1)
        emotional = emotional[:, :EMOTION_WORD_COUNT] * mode_weights[:, 2:]
        probabilities = torch.cat([generic, emotional, torch.zeros_like(attention_weights)], -1)
        return probabilities.scatter_add_(1, context, attention_weights * mode_weights[:, :1])

    @torch.inference_mode()
    def beam_search(self, batch: Batch) -> Tensor:
        """Returns the token ids of each beam for `batch`, as [batch * BEAM_SIZE, 1 + SEARCH_LENGTH], BOS first."""
        memory, state = self.encode_context(batch.context)
        batch_size = len(batch.context)
        row_count = batch_size * BEAM_SIZE
        state = state.repeat_interleave(BEAM_SIZE, 0)
        emotion = self.emotion_embedding(batch.emotion).repeat_interleave(BEAM_SIZE, 0)
        cell = torch.zeros_like(state)
        attended = state.new_zeros(row_count, MEMORY_SIZE)
        latent = state.new_zeros(row_count, LATENT_SIZE)
        context = batch.context.repeat_interleave(BEAM_SIZE, 0)
        sequences = context.new_full((row_count, 1), BOS)
        scores = state.new_full((batch_size, BEAM_SIZE), MASKED_LOGIT)
        scores[:, 0] = 0  # the beams start identical, so only one may be expanded

        for _ in range(SEARCH_LENGTH):
            previous_word = self.embed_words(sequences[:, -1])
            state, cell = self.decoder_cell(torch.cat([previous_word, emotion, attended, latent], -1), (state, cell))
            latent = self.sample_latent(self.prior(torch.cat([previous_word, state, emotion], -1)))
            query = torch.cat([state, emotion, latent], -1).view(batch_size, BEAM_SIZE, -1)
            weights, attended = (tensor.flatten(0, 1) for tensor in self.compute_attention(query, memory))
            top_probabilities, top_ids = self.compute_distribution(
                previous_word, state, attended, latent, emotion, weights, context
            ).topk(BEAM_SIZE)

            candidate_scores = (scores.view(-1, 1) + top_probabilities.log()).view(batch_size, -1)
            scores, candidate_indices = candidate_scores.topk(BEAM_SIZE)
            parent_beams = candidate_indices // BEAM_SIZE
            parent_rows = (parent_beams + BEAM_SIZE * torch.arange(batch_size, device=state.device)[:, None]).flatten()
            parent_sequences = sequences[parent_rows]
            next_ids = top_ids.view(batch_size, -1).gather(1, candidate_indices).view(-1, 1)
            sequences = torch.cat([parent_sequences, next_ids], 1)
            state, cell, attended, latent = (tensor[parent_rows] for tensor in (state, cell, attended, latent))
        return sequences
