"""The model registry: the built-in models by name, and the import of custom ones."""

import functools
import importlib
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from emojax.config import BaseConfig
from emojax.errors import UserError
from emojax.models.baselines.ecm import Ecm
from emojax.models.baselines.emods import EmoDsFamily
from emojax.models.baselines.mojitalk import MojiTalk
from emojax.models.baselines.ta_seq2seq import TaSeq2Seq
from emojax.models.family import Family
from emojax.models.keywords.asynchronous import Asynchronous
from emojax.models.keywords.e_scba import EScba
from emojax.models.keywords.family import KeywordFamily
from emojax.models.keywords.network import KeywordNetwork
from emojax.models.keywords.synchronous import FromEmotionKeyword, FromTopicKeyword
from emojax.models.layers import Blueprint
from emojax.models.network import Network
from emojax.models.network_family import NetworkFamily
from emojax.models.t5.family import T5Family

SWITCHES = ("emotion", "copy", "latent", "mode_controller")
"""The boolean fields of `NetworkConfig`. ME-VRPG has all of them enabled."""

_CUSTOM_MODEL_NAME = re.compile(r"\w+(\.\w+)*:\w+")


class Model(NamedTuple):
    """A model definition: what the `model` setting names.

    Attributes:
        family: Builds the model's `Family` from a specification.
        switches: The model's default for each boolean setting in which it differs from ME-VRPG.
        fixed: Whether the model works only with those switches, so that overriding one is an error.
        backbone_family: Replaces `family` if the run has a pretrained backbone. None if the model supports none.
        config: The dataclass of a custom model's own hyperparameters, whose fields become settings. The model reads
            their values from `Blueprint.custom_config`.
    """

    family: Callable[[Blueprint], Family]
    switches: Mapping[str, bool]
    fixed: bool = False
    backbone_family: Callable[[Blueprint], Family] | None = None
    config: type[BaseConfig] | None = None


def model_of(
    network: type[Network], *enabled_switches: str, fixed: bool = False, config: type[BaseConfig] | None = None
) -> Model:
    """Defines a model from a network class.

    Args:
        network: `Network` or a subclass.
        *enabled_switches: The members of SWITCHES that are enabled by default. The others are disabled.
        fixed: Whether overriding a switch is an error.
        config: The dataclass of the model's own hyperparameters, if it has any.

    Returns:
        The model definition, whose family is a `NetworkFamily`.
    """
    switches = {name: False for name in SWITCHES if name not in enabled_switches}
    backbone_family = T5Family.from_blueprint if network is Network else None
    return Model(functools.partial(NetworkFamily, network=network), switches, fixed, backbone_family, config)


def _define_keyword_model(network: type[KeywordNetwork]) -> Model:
    switches = dict.fromkeys(SWITCHES, False) | {"keywords": True}
    return Model(functools.partial(KeywordFamily, network=network), switches, fixed=True)


MODELS = {
    # The ME-VRPG paper's Table 4: the models without emotion, and then those with it.
    "seq2seq": model_of(Network),
    "pointer_generator": model_of(Network, "copy"),
    "ta_seq2seq": model_of(TaSeq2Seq, fixed=True),
    "vrnn": model_of(Network, "latent"),
    "vrpg": model_of(Network, "copy", "latent"),
    "e_seq2seq": model_of(Network, "emotion"),
    "e_pointer_generator": model_of(Network, "emotion", "copy"),
    "ecm": model_of(Ecm, "emotion", fixed=True),
    "emods": Model(EmoDsFamily, dict.fromkeys(SWITCHES, False), fixed=True),
    "mojitalk": model_of(MojiTalk, "emotion", "latent", fixed=True),
    "me_vrpg": model_of(Network, *SWITCHES),
    # The ablations of its Table 5.
    "me_vrpg_no_emotion": model_of(Network, "copy", "latent", "mode_controller"),
    "me_vrpg_no_latent": model_of(Network, "emotion", "copy", "mode_controller"),
    "e_vrpg": model_of(Network, "emotion", "copy", "latent"),
    # The E-SCBA paper's Table 2. Its S2S is seq2seq with `keywords` enabled.
    "s2s_stw": _define_keyword_model(FromTopicKeyword),
    "s2s_sew": _define_keyword_model(FromEmotionKeyword),
    "s2s_aw": _define_keyword_model(Asynchronous),
    "e_scba": _define_keyword_model(EScba),
}


def validate_model_name(name: str) -> None:
    """Raises `UserError` unless `name` is in MODELS or has the form `package.module:NAME`."""
    if name not in MODELS and not is_custom_model(name):
        raise UserError(f"`model` must be one of {', '.join(MODELS)}, or package.module:NAME, not {name!r}")


def is_custom_model(name: str) -> bool:
    """Returns whether `name` has the form `package.module:NAME`."""
    return _CUSTOM_MODEL_NAME.fullmatch(name) is not None


def find_model(name: str) -> Model:
    """Returns the definition of a built-in or custom model.

    Args:
        name: A key of MODELS, or `package.module:NAME`. That module is imported, which runs its code, so a name from
            a file must first pass `check_model_import_allowed`.

    Raises:
        UserError: The name is invalid, the module is missing, or it has no such `Model`.
    """
    validate_model_name(name)
    if name in MODELS:
        return MODELS[name]
    module_name, attribute_name = name.split(":")
    try:
        model = getattr(importlib.import_module(module_name), attribute_name, None)
    except ModuleNotFoundError as error:
        raise UserError(f"`model`={name}: {error}; install it, or run from the directory that contains it") from None
    if not isinstance(model, Model):
        raise UserError(f"`model`={name}: {module_name} has no emojax.models.table.Model called {attribute_name}")
    return model


def check_model_import_allowed(saved_name: str, requested_name: str | None, location: object) -> None:
    """Ensures that a file alone never causes an import: the user must repeat the name of a custom model.

    Args:
        saved_name: The model name in the file.
        requested_name: The model name that the user gave, if any.
        location: The file or run directory, for the error message.

    Raises:
        UserError: The names differ, or `saved_name` is a custom model and the user gave no name.
    """
    if requested_name not in (None, saved_name):
        raise UserError(f"{location} holds the model {saved_name}, not {requested_name}")
    if saved_name not in MODELS and requested_name is None:
        raise UserError(
            f"{location} holds the custom model {saved_name}, and loading it imports that module;"
            f" if you trust its code, pass `model`={saved_name}"
        )
