"""Finds and reads the files of a pretrained model, in a directory or on the Hugging Face hub. It runs no model code."""

import contextlib
import hashlib
import importlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sentencepiece

from emojax.errors import UserError
from emojax.io.input_files import read_json
from emojax.text.backbone.architecture import Architecture

CONFIG_FILE = "config.json"
TOKENIZER_FILE = "spiece.model"
WEIGHTS_FILE = "model.safetensors"
WEIGHTS_INDEX_FILE = "model.safetensors.index.json"
"""Replaces WEIGHTS_FILE in a sharded checkpoint, and names the shard of each tensor."""

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_INSTALL_COMMAND = "pip install -e '.[backbone]'"


class BackboneDefinition(NamedTuple):
    """A pretrained model without its weights.

    Attributes:
        architecture: Its dimensions.
        tokenizer_model: Its serialized SentencePiece model.
    """

    architecture: Architecture
    tokenizer_model: bytes

    def compute_digest(self) -> str:
        """Returns a digest of both fields."""
        return hashlib.sha256(repr(self.architecture).encode() + self.tokenizer_model).hexdigest()


def read_backbone_definition(backbone: str) -> BackboneDefinition:
    """Returns the definition of `backbone`, a directory or a hub name. It downloads no weights.

    Raises:
        UserError: If the model is unknown, unreachable or unsupported.
    """
    with add_backbone_to_errors(backbone):
        architecture = Architecture.from_transformers_config(_read_json_object(_require_file(backbone, CONFIG_FILE)))
        tokenizer_model = _require_file(backbone, TOKENIZER_FILE).read_bytes()
        try:
            sentencepiece.SentencePieceProcessor(model_proto=tokenizer_model).encode("")
        except RuntimeError:
            raise UserError(f"its {TOKENIZER_FILE} is not a SentencePiece model") from None
    return BackboneDefinition(architecture, tokenizer_model)


def fetch_backbone(backbone: str) -> None:
    """Downloads any files of `backbone` that are not cached, and raises `UserError` unless it is a supported model."""
    read_backbone_definition(backbone)
    with add_backbone_to_errors(backbone):
        _find_weight_files(backbone)


def read_backbone_tensors(backbone: str) -> dict[str, np.ndarray]:
    """Returns the weights of `backbone`, a directory or a hub name, in float32 and under transformers' names.

    Raises:
        UserError: If they are missing, unreachable or damaged.
    """
    tensors = {}
    with add_backbone_to_errors(backbone):
        safetensors = _import_dependency("safetensors")
        for path in _find_weight_files(backbone):
            try:
                with safetensors.safe_open(path, framework="numpy") as reader:
                    for name in reader.offset_keys():
                        tensors[name] = reader.get_tensor(name).astype(np.float32, copy=False)
            except safetensors.SafetensorError as error:
                raise UserError(f"{path} is damaged: {error}") from None
    return tensors


@contextlib.contextmanager
def add_backbone_to_errors(backbone: str) -> Iterator[None]:
    """Makes the message of any `UserError` in the block begin with the setting and its value `backbone`."""
    try:
        yield
    except UserError as error:
        raise error.add_location(f"cannot use `backbone`={backbone}") from None


def _find_weight_files(backbone: str) -> list[Path]:
    if weights_path := _find_file(backbone, WEIGHTS_FILE):
        return [weights_path]
    index_path = _find_file(backbone, WEIGHTS_INDEX_FILE)
    if index_path is None:
        raise UserError(f"it has no {WEIGHTS_FILE}; convert its weights with transformers' save_pretrained")
    shard_names = set(_read_json_object(index_path).get("weight_map", {}).values())
    return [_require_file(backbone, Path(name).name) for name in sorted(shard_names)]


def _require_file(backbone: str, file_name: str) -> Path:
    path = _find_file(backbone, file_name)
    if path is None:
        raise UserError(f"it has no {file_name}")
    return path


def _find_file(backbone: str, file_name: str) -> Path | None:
    """Returns the local path of one file of `backbone`, or None if the model has no such file."""
    directory = Path(backbone).expanduser()
    if directory.is_dir():
        path = directory / file_name
        return path if path.is_file() else None
    if not _HUB_NAME.fullmatch(backbone):
        raise UserError("it is neither a directory nor a hub name such as google/flan-t5-small")
    return _download_file(backbone, file_name)


def _download_file(hub_name: str, file_name: str) -> Path | None:
    """Returns the path of a file in the hub client's cache, or None if the repository `hub_name` lacks the file."""
    hub = _import_dependency("huggingface_hub")
    errors = _import_dependency("huggingface_hub.errors")
    try:
        return Path(hub.hf_hub_download(hub_name, file_name))
    except errors.LocalEntryNotFoundError:
        if hub.try_to_load_from_cache(hub_name, file_name) is not None:  # the cache records that the file is absent
            return None
        raise UserError(
            f"it is not a directory, its {file_name} is not cached, and the Hugging Face hub is unreachable"
        ) from None
    except errors.EntryNotFoundError:
        return None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise UserError("it is neither a directory nor an accessible model on the Hugging Face hub") from None
    except Exception as error:  # the client also passes on the exceptions of its HTTP library, which vary by release
        first_line = str(error).strip().partition("\n")[0]
        raise UserError(f"downloading {file_name} failed with {type(error).__name__}: {first_line}") from None


def _read_json_object(path: Path) -> dict[str, Any]:
    content = read_json(path)
    if not isinstance(content, dict):
        raise UserError(f"{path} must contain a JSON object")
    return content


def _import_dependency(module_name: str) -> Any:
    try:
        return importlib.import_module(module_name)
    except ImportError:
        raise UserError(f"loading it requires {module_name}; run {_INSTALL_COMMAND}") from None
