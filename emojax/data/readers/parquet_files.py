"""Reading dialogues from Parquet files, such as those of Hugging Face's `datasets` library."""

import json
from collections.abc import Iterator
from typing import Any

from emojax.data.dialogue import Dialogue
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.row_annotations import LocatedRecord
from emojax.data.readers.table_records import read_record_dialogues
from emojax.errors import UserError
from emojax.io.input_files import InputFile

_BATCH_ROW_COUNT = 4_096


def read_parquet_dialogues(input_file: InputFile, reader_context: ReaderContext) -> Iterator[Dialogue]:
    """Reads a corpus from a Parquet file, in any layout of a table.

    Args:
        input_file: The file. If its metadata names the classes of a column, the names replace their indices.
        reader_context: Matches the column names to fields, applies `where`, and counts dropped rows.

    Returns:
        The dialogues. Iterating raises `UserError` if the file is corrupt, or its layout or a row is invalid.
    """
    return read_record_dialogues(_read_records(input_file), reader_context)


def _read_records(input_file: InputFile) -> Iterator[LocatedRecord]:
    import pyarrow.parquet  # slow to import, and seldom needed

    with input_file.open_binary() as file:
        try:
            parquet_file = pyarrow.parquet.ParquetFile(file)
            features = _read_class_features(parquet_file.schema_arrow.metadata or {})
            batches = parquet_file.iter_batches(_BATCH_ROW_COUNT, use_threads=False)
            records = (record for batch in batches for record in batch.to_pylist())
            for row_number, record in enumerate(records, 1):
                yield f"{input_file}, row {row_number}", _decode_classes(record, features)
        except (pyarrow.ArrowException, ValueError) as error:
            raise UserError(f"cannot read {input_file} as Parquet: {error}") from None


def _read_class_features(metadata: dict[bytes, bytes]) -> dict[str, Any]:
    """Returns Hugging Face's description of each column that contains a `ClassLabel`."""
    match json.loads(metadata.get(b"huggingface", b"{}")):
        case {"info": {"features": dict(features)}}:
            return {name: feature for name, feature in features.items() if "ClassLabel" in json.dumps(feature)}
    return {}


def _decode_classes(value: Any, feature: Any) -> Any:
    """Returns `value` with the class indices that `feature` describes replaced by names. The index -1 is unlabeled."""
    match feature, value:
        case {"_type": "ClassLabel", "names": list(names)}, int():
            return names[value] if 0 <= value < len(names) else None
        case (({"_type": str(), "feature": item_feature} | [item_feature]), list()):
            return [_decode_classes(item, item_feature) for item in value]
        case {"_type": str(), "feature": dict(item_features)}, dict():  # a list of objects, as an object of lists
            return {key: _decode_classes(items, [item_features.get(key)]) for key, items in value.items()}
        case dict(), dict():
            return value | {key: _decode_classes(value[key], feature[key]) for key in feature if key in value}
    return value
