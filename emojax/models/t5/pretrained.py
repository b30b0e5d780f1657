"""Converts the tensors of a transformers checkpoint into the parameters of `T5Network`."""

from collections.abc import Mapping

import jax
import numpy as np
from jaxtyping import Float

from emojax.errors import UserError
from emojax.models.family import FROZEN_KEY, TrainingData
from emojax.models.t5.network import compute_embedding_scale
from emojax.ops.array_types import PyTree
from emojax.text.backbone.architecture import Architecture
from emojax.text.tokenizer import tokenize
from emojax.text.vocabulary import END, PAD, SPECIAL_TOKENS, START, TURN, UNKNOWN, Vocabulary

_SPECIAL_ROWS = {PAD: 0, UNKNOWN: 2, START: 0, END: 1, TURN: 0}
"""The pretrained row of each special token. T5 starts decoding from its padding token, which it never predicts."""

Tensors = Mapping[str, np.ndarray]


def insert_pretrained_weights(params: PyTree, tensors: Tensors, data: TrainingData) -> PyTree:
    """Sets the parameters that the backbone determines.

    Args:
        params: The initial parameters of a `T5Network`.
        tensors: The checkpoint, by transformers' names.
        data: Supplies the vocabulary, which has a backbone, and the emotion labels.

    Returns:
        `params` with the pretrained stacks, embeddings and head. Each emotion's token is the embedding of its name.

    Raises:
        UserError: If a tensor is missing, or its shape contradicts the architecture.
    """
    assert data.vocabulary.backbone is not None
    architecture = data.vocabulary.backbone.architecture
    try:
        pretrained = {
            FROZEN_KEY: _convert_tables(tensors, data.vocabulary, len(params[FROZEN_KEY]["generic"])),
            "encoder": convert_encoder(tensors, architecture),
            "decoder": convert_decoder(tensors, architecture),
        }
    except KeyError as error:
        raise UserError(f"its checkpoint has no tensor {error}") from None
    if any(jax.tree.map(np.shape, params[name]) != jax.tree.map(np.shape, tree) for name, tree in pretrained.items()):
        raise UserError("the shapes of its tensors contradict its config.json")

    if "emotion_tokens" in params:
        embeddings = pretrained[FROZEN_KEY]["words"]
        name_embeddings = [_embed_label(label, embeddings, data.vocabulary) for label in data.emotions]
        pretrained["emotion_tokens"] = np.stack(name_embeddings) / float(compute_embedding_scale(embeddings))
    return params | pretrained


def convert_encoder(tensors: Tensors, architecture: Architecture) -> PyTree:
    """Returns the parameters of `TransformerEncoder` in `tensors`."""
    params = _convert_stack_parameters(tensors, "encoder")
    for index in range(architecture.encoder_layer_count):
        prefix = f"encoder.block.{index}.layer"
        params[f"self_attention_{index}"] = _convert_self_attention(tensors, f"{prefix}.0")
        params[f"feed_forward_{index}"] = _convert_feed_forward(tensors, f"{prefix}.1")
    return params


def convert_decoder(tensors: Tensors, architecture: Architecture) -> PyTree:
    """Returns the parameters of `TransformerDecoder` in `tensors`."""
    params = _convert_stack_parameters(tensors, "decoder")
    for index in range(architecture.decoder_layer_count):
        prefix = f"decoder.block.{index}.layer"
        attention_prefix = f"{prefix}.1.EncDecAttention"
        params[f"self_attention_{index}"] = _convert_self_attention(tensors, f"{prefix}.0")
        params[f"memory_{index}"] = {"key_value": _concatenate_kernels(tensors, attention_prefix, "k", "v")}
        params[f"cross_attention_{index}"] = {
            "scale": tensors[f"{prefix}.1.layer_norm.weight"],
            "query": _concatenate_kernels(tensors, attention_prefix, "q"),
            "output": _concatenate_kernels(tensors, attention_prefix, "o"),
        }
        params[f"feed_forward_{index}"] = _convert_feed_forward(tensors, f"{prefix}.2")
    return params


def _convert_tables(tensors: Tensors, vocabulary: Vocabulary, generic_count: int) -> dict[str, np.ndarray]:
    """Returns the parameters of `FrozenTables`, whose first head has `generic_count` rows."""
    backbone = vocabulary.backbone
    assert backbone is not None
    rows = [_SPECIAL_ROWS[token_id] for token_id in range(len(SPECIAL_TOKENS))]
    rows += [backbone.pretrained_ids[subword] for subword in vocabulary.words[len(SPECIAL_TOKENS) :]]
    pretrained_embeddings = tensors["shared.weight"]
    if max(rows) >= len(pretrained_embeddings):
        raise UserError(f"its tokenizer has more tokens than its {len(pretrained_embeddings):,} embeddings")

    embeddings = pretrained_embeddings[rows]
    embeddings[TURN] = embeddings[END]
    head = backbone.architecture.logit_scale * tensors.get("lm_head.weight", pretrained_embeddings)[rows]
    tables = {"words": embeddings, "generic": head[:generic_count]}
    if generic_count < len(head):
        tables["emotional"] = head[generic_count:]
    return tables


def _embed_label(label: str, embeddings: Float[np.ndarray, "V D"], vocabulary: Vocabulary) -> Float[np.ndarray, " D"]:
    """Returns the mean embedding of the subwords of `label`."""
    subwords = vocabulary.split_into_subwords(tokenize(label))
    token_ids = [vocabulary.ids.get(subword, UNKNOWN) for subword in subwords]
    return embeddings[token_ids or [UNKNOWN]].mean(0)


def _convert_stack_parameters(tensors: Tensors, stack: str) -> dict[str, PyTree]:
    return {
        "position_bias": {"table": tensors[f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]},
        "final": {"scale": tensors[f"{stack}.final_layer_norm.weight"]},
    }


def _convert_self_attention(tensors: Tensors, prefix: str) -> dict[str, np.ndarray]:
    return {
        "scale": tensors[f"{prefix}.layer_norm.weight"],
        "query_key_value": _concatenate_kernels(tensors, f"{prefix}.SelfAttention", "q", "k", "v"),
        "output": _concatenate_kernels(tensors, f"{prefix}.SelfAttention", "o"),
    }


def _convert_feed_forward(tensors: Tensors, prefix: str) -> dict[str, np.ndarray]:
    return {
        "scale": tensors[f"{prefix}.layer_norm.weight"],
        "gate": _concatenate_kernels(tensors, f"{prefix}.DenseReluDense", "wi_0"),
        "value": _concatenate_kernels(tensors, f"{prefix}.DenseReluDense", "wi_1"),
        "output": _concatenate_kernels(tensors, f"{prefix}.DenseReluDense", "wo"),
    }


def _concatenate_kernels(tensors: Tensors, prefix: str, *names: str) -> Float[np.ndarray, "I O"]:
    """Returns the weights of the linear layers `names`, which PyTorch stores transposed, side by side."""
    return np.concatenate([tensors[f"{prefix}.{name}.weight"].T for name in names], axis=1)
