"""The files of a built TFDS data set: their format, and a digest of their examples.

The format is ArrayRecord, which is read incrementally, or Parquet where `array_record` is missing. TFDS installs that
package only on Linux.
"""

import hashlib
import importlib.util
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tensorflow_datasets.core import DatasetBuilder, decode, file_adapters
from tensorflow_datasets.proto import tf_example_pb2

from emojax.errors import UserError
from emojax.io.atomic_write import write_atomically

_ARRAY_RECORD = file_adapters.FileFormat.ARRAY_RECORD
_PARQUET = file_adapters.FileFormat.PARQUET
_DIGEST_FILE = "examples.sha256"


class _CompleteParquetAdapter(file_adapters.ParquetFileAdapter):
    """Writes every example. TFDS 4.9.10 slices its iterator as if it were a list, which skips most after the 100th."""

    @classmethod
    def write_examples(cls, path: Any, iterator: Iterable[Any]) -> None:
        super().write_examples(path, list(iterator))


file_adapters.ADAPTER_FOR_FORMAT[_PARQUET] = _CompleteParquetAdapter


def select_file_format() -> file_adapters.FileFormat:
    """Returns the format in which to build a data set on this machine."""
    return _ARRAY_RECORD if importlib.util.find_spec("array_record") else _PARQUET


def check_file_format(builder: DatasetBuilder) -> None:
    """Raises `UserError` if this machine cannot read the format in which `builder`'s data set was built."""
    file_format = builder.info.file_format
    if file_format not in (_PARQUET, select_file_format()):
        raise UserError(
            f"cannot read {builder.data_dir}, which was built in the {file_format.value} format;"
            " delete it, or set TFDS_DATA_DIR to another directory"
        )


def get_digest_path(builder: DatasetBuilder) -> Path:
    """Returns the file that `write_digest` writes. A data set that another program has built lacks it."""
    return Path(builder.data_dir, _DIGEST_FILE)


def write_digest(builder: DatasetBuilder) -> None:
    """Saves a digest of the examples of `builder`'s data set, which is the same for every build and file format.

    A digest of the record files is not, because protobuf serializes an example's features in a random order.
    """
    digest = hashlib.sha256()
    for split_name in sorted(builder.info.splits):
        digest.update(split_name.encode())
        if not builder.info.splits[split_name].num_examples:
            continue
        for record in builder.as_data_source(split_name, deserialize_method=decode.DeserializeMethod.RAW_BYTES):
            features = tf_example_pb2.Example.FromString(bytes(record)).features.feature
            for feature_name in sorted(features):
                digest.update(feature_name.encode())
                digest.update(features[feature_name].SerializeToString())
    write_atomically(get_digest_path(builder), digest.hexdigest().encode())
