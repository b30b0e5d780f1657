"""The `Family` of `T5Network`. Its phases, objective and search are those of the LSTM."""

import dataclasses
from typing import Any, Self

from jaxtyping import Array, Float, Int

from emojax.models.family import TrainingData
from emojax.models.layers import Blueprint
from emojax.models.network_family import NetworkFamily
from emojax.models.t5.network import T5Network
from emojax.models.t5.pretrained import insert_pretrained_weights
from emojax.ops.array_types import PyTree
from emojax.search.config import SearchConfig

_BACKBONE_SIGNALS = ("word", "previous", "target", "memory", "context", "state")
"""The signals whose dimension is the backbone's."""


@dataclasses.dataclass(frozen=True)
class T5Family(NetworkFamily):
    """Implements `Family`, `SharesEncoding` and `HasBackbone` for a `T5Network`."""

    network: Any = T5Network

    with_backbone = staticmethod(insert_pretrained_weights)

    @classmethod
    def from_blueprint(cls, blueprint: Blueprint) -> Self:
        """Returns the family with the switches of `blueprint`, on the architecture in `blueprint.sizes.backbone`."""
        assert blueprint.sizes.backbone is not None
        return cls(blueprint.with_widths(**dict.fromkeys(_BACKBONE_SIGNALS, blueprint.sizes.backbone.model_size)))

    def with_data(self, params: PyTree, data: TrainingData) -> PyTree:
        """Returns `params` unchanged, since the network has no data tables."""
        return params

    def _start_search(
        self,
        weights: PyTree,
        context: Int[Array, "B M"],
        emotion: Int[Array, " B"],
        noise: Float[Array, "T B Z"] | None,
        search: SearchConfig,
    ) -> tuple[PyTree, PyTree]:
        cache_sizes = {"max_length": search.max_length, "beam_size": search.beam_size}
        return self._apply(weights, context, emotion, noise, **cache_sizes, method="start")
