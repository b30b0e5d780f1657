import json
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from emojax.errors import UserError
from emojax.text.backbone.files import (
    CONFIG_FILE,
    TOKENIZER_FILE,
    WEIGHTS_FILE,
    WEIGHTS_INDEX_FILE,
    read_backbone_definition,
    read_backbone_tensors,
)
from tests.support.backbone import load_initial_model, write_backbone


@pytest.fixture
def directory(tmp_path):
    return Path(write_backbone(tmp_path / "backbone"))


def update_config(directory, **changes):
    config_path = directory / CONFIG_FILE
    config = json.loads(config_path.read_text()) | changes
    config_path.write_text(json.dumps({key: value for key, value in config.items() if value is not None}))


def test_sharded_bfloat16_checkpoint_is_read_as_float32(directory):
    tensors = {name: tensor.astype(ml_dtypes.bfloat16) for name, tensor in load_file(directory / WEIGHTS_FILE).items()}
    (directory / WEIGHTS_FILE).unlink()
    weight_map = {name: f"{name.partition('.')[0]}.safetensors" for name in tensors}
    for shard in set(weight_map.values()):
        save_file({name: tensor for name, tensor in tensors.items() if weight_map[name] == shard}, directory / shard)
    (directory / WEIGHTS_INDEX_FILE).write_text(json.dumps({"weight_map": weight_map}))

    actual = read_backbone_tensors(str(directory))
    assert actual.keys() == tensors.keys()
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(actual[name], tensor.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, "its model type is 'gpt2'"),
        ({"feed_forward_proj": "relu"}, "it lacks the gated GELU"),
        ({"d_kv": None}, "its config.json has no key 'd_kv'"),
    ],
)
def test_unsupported_architecture_is_rejected(directory, changes, message):
    update_config(directory, **changes)
    with pytest.raises(UserError, match=f"cannot use `backbone`=.*backbone: {message}"):
        read_backbone_definition(str(directory))


@pytest.mark.parametrize("file_name", [CONFIG_FILE, TOKENIZER_FILE, WEIGHTS_FILE])
def test_damaged_or_missing_file_is_named(directory, file_name):
    read_files = read_backbone_tensors if file_name == WEIGHTS_FILE else read_backbone_definition
    (directory / file_name).write_bytes(b"damaged")
    with pytest.raises(UserError, match=file_name):
        read_files(str(directory))
    (directory / file_name).unlink()
    with pytest.raises(UserError, match=f"it has no {file_name}"):
        read_files(str(directory))


def test_tensors_that_contradict_the_config_are_rejected(directory):
    update_config(directory, d_ff=7)
    with pytest.raises(UserError, match="shapes of its tensors contradict"):
        load_initial_model(str(directory), "seq2seq")


def test_missing_directory_offline_hub_and_missing_client_have_their_own_messages(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="neither a directory nor a hub name"):
        read_backbone_definition(str(tmp_path / "missing"))
    with pytest.raises(UserError, match="the Hugging Face hub is unreachable"):
        read_backbone_definition("example/uncached")  # the tests set HF_HUB_OFFLINE
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(UserError, match=r"pip install -e '\.\[backbone\]'"):
        read_backbone_definition("example/uncached")
