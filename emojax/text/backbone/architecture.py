"""The dimensions of a T5 v1.1 encoder-decoder."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from emojax.errors import UserError

_MODEL_TYPES = ("t5", "mt5")
_FEED_FORWARD_TYPE = "gated-gelu"


class Architecture(NamedTuple):
    """The hyperparameters of a backbone. The field names are stored in a run's vocabulary.json.

    Attributes:
        model_size: The dimension of the embeddings and of the residual stream.
        head_count: The number of attention heads.
        head_size: The dimension of each head's queries, keys and values.
        feed_forward_size: The hidden size of the feed-forward layers.
        encoder_layer_count: The number of encoder layers.
        decoder_layer_count: The number of decoder layers.
        bucket_count: The number of buckets of relative positions.
        max_distance: The distance from which all relative positions share a bucket.
        epsilon: The constant that normalization adds to the mean square.
        logit_scale: The factor on the logits, which is not 1 only if the head is tied to the embeddings.
    """

    model_size: int
    head_count: int
    head_size: int
    feed_forward_size: int
    encoder_layer_count: int
    decoder_layer_count: int
    bucket_count: int = 32
    max_distance: int = 128
    epsilon: float = 1e-6
    logit_scale: float = 1.0

    @classmethod
    def from_transformers_config(cls, config: Mapping[str, Any]) -> Self:
        """Returns the architecture that `config`, the content of a config.json of transformers, describes.

        Raises:
            UserError: If it is not that of a T5 v1.1 model, or lacks a dimension.
        """
        model_type = config.get("model_type")
        if model_type not in _MODEL_TYPES:
            raise UserError(f"its model type is {model_type!r}, but only Flan-T5, T5 v1.1 and mT5 are supported")
        if config.get("feed_forward_proj") != _FEED_FORWARD_TYPE:
            raise UserError("it lacks the gated GELU layers of T5 v1.1; choose a model such as google/flan-t5-small")

        is_tied = model_type == "t5" and config.get("tie_word_embeddings", True)
        try:
            return cls(
                model_size=config["d_model"],
                head_count=config["num_heads"],
                head_size=config["d_kv"],
                feed_forward_size=config["d_ff"],
                encoder_layer_count=config["num_layers"],
                decoder_layer_count=config.get("num_decoder_layers") or config["num_layers"],
                bucket_count=config.get("relative_attention_num_buckets", cls._field_defaults["bucket_count"]),
                max_distance=config.get("relative_attention_max_distance", cls._field_defaults["max_distance"]),
                epsilon=config.get("layer_norm_epsilon", cls._field_defaults["epsilon"]),
                logit_scale=config["d_model"] ** -0.5 if config.get("scale_decoder_outputs", is_tied) else 1.0,
            )
        except KeyError as error:
            raise UserError(f"its config.json has no key {error}") from None
