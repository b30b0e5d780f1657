"""TensorFlow Datasets (TFDS): builders of the named corpora, and a reader for any data set with dialogue fields.

Importing this module registers the builders, so that `tfds.data_source("meld")` works too. TensorFlow is not required.
"""

import contextlib
import functools
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

os.environ.setdefault("NO_GCE_CHECK", "true")  # Google's clients would otherwise probe the cloud metadata server

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from emojax.data.dialogue import Dialogue
from emojax.data.readers.fields import ReaderContext
from emojax.data.readers.format_detection import SPLITS, CorpusShard, detect_shards, infer_split
from emojax.data.readers.records import parse_records
from emojax.data.readers.tfds_storage import check_file_format, get_digest_path, select_file_format, write_digest
from emojax.errors import UserError
from emojax.io.input_files import InputFile, list_input_files
from emojax.io.locking import acquire_file_lock

gcs_utils._is_gcs_disabled = True  # TFDS has no public switch for its requests to Google Cloud Storage

_CATALOG_NAME = re.compile(r"\w+(/[\w.-]+)?(:[\d.*]+)?")
"""Matches NAME[/CONFIG][:VERSION]. It excludes NAMESPACE:NAME, whose code TFDS would download and execute."""
_MAX_REASON_LENGTH = 300

_GITHUB_URL = "https://raw.githubusercontent.com"
_TOPICAL_CHAT_URL = f"{_GITHUB_URL}/alexa/Topical-Chat/7c939229cbcf6f55f6977b341a5a2f2fe982d53f/conversations"
_MELD_URL = f"{_GITHUB_URL}/declare-lab/MELD/2d2011b409d3ca2d7e94460cd007d434b1d0a102/data/MELD"


class _DialogueCorpusBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Downloads and verifies a corpus's official files, and stores the dialogues that emojax's readers find in them.

    TFDS derives a data set's name from the name of the subclass, and its description is the subclass's docstring.

    Attributes:
        CHECKSUMS_BY_URL: The SHA-256 digest of each official file.
        HOMEPAGE: The URL of the corpus's website.
        manual_directory: A directory that contains the official files. If it is set, nothing is downloaded.
    """

    VERSION = tfds.core.Version("1.0.0")
    CHECKSUMS_BY_URL: ClassVar[dict[str, str]]
    HOMEPAGE: ClassVar[str]
    manual_directory: str | None = None

    def _info(self) -> tfds.core.DatasetInfo:
        turn_features = {name: tfds.features.Text() for name in ("text", "emotion", "speaker")}
        features = tfds.features.FeaturesDict({"turns": tfds.features.Sequence(turn_features)})
        return tfds.core.DatasetInfo(
            builder=self, description=self.__doc__, features=features, homepage=self.HOMEPAGE, disable_shuffling=True
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        input_files = list[InputFile]()
        for url in self.CHECKSUMS_BY_URL:
            file_name = url.rpartition("/")[2]
            path = self._fetch_verified_file(url, file_name, dl_manager)
            input_files += list_input_files(path, name=file_name)
        shards = detect_shards(input_files, self.name)
        return {split: self._generate_examples([shard for shard in shards if shard.split == split]) for split in SPLITS}

    def _generate_examples(self, shards: list[CorpusShard]) -> Iterator[tuple[int, dict[str, Any]]]:
        dialogues = (dialogue for shard in shards if shard.read for dialogue in shard.read(ReaderContext()))
        for dialogue_index, dialogue in enumerate(dialogues):
            turns = [
                {"text": turn.text, "emotion": turn.emotion or "", "speaker": turn.speaker or ""}
                for turn in dialogue.turns
            ]
            yield dialogue_index, {"turns": turns}

    def _fetch_verified_file(self, url: str, file_name: str, download_manager: tfds.download.DownloadManager) -> Path:
        """Returns the local path of the official file at `url`, after verifying its checksum."""
        path = Path(self.manual_directory, file_name) if self.manual_directory else Path(download_manager.download(url))
        if not path.is_file():
            raise UserError(f"{path} is missing; download it from {url}")
        if hashlib.sha256(path.read_bytes()).hexdigest() == self.CHECKSUMS_BY_URL[url]:
            return path

        if not self.manual_directory:
            # Remove the file from TFDS's cache, so that the next attempt downloads it again.
            path.unlink(missing_ok=True)
            path.with_name(f"{path.name}.INFO").unlink(missing_ok=True)
        raise UserError(
            f"{path if self.manual_directory else url} is not the official {file_name}: its SHA-256 digest differs",
            hint="to use another copy, set `data` to its directory",
        )


class EmpatheticDialogues(_DialogueCorpusBuilder):
    """EmpatheticDialogues (Rashkin et al., 2019). CC BY-NC 4.0 in its first repository, CC BY 4.0 in ParlAI."""

    HOMEPAGE = "https://github.com/facebookresearch/EmpatheticDialogues"
    CHECKSUMS_BY_URL: ClassVar = {
        "https://dl.fbaipublicfiles.com/parlai/empatheticdialogues/empatheticdialogues.tar.gz": (
            "56f234d77b7dd1f005fd365bb17769cfe346c3c84295b69bc069c8ccb83be03d"
        )
    }


class TopicalChat(_DialogueCorpusBuilder):
    """Topical-Chat (Gopalakrishnan et al., 2019). CDLA-Sharing-1.0."""

    HOMEPAGE = "https://github.com/alexa/Topical-Chat"
    CHECKSUMS_BY_URL: ClassVar = {
        f"{_TOPICAL_CHAT_URL}/train.json": "39a079d8464ea5f44f0fd78dbc85fd4eed96303347cbf4f9301f823e3c0f437f",
        f"{_TOPICAL_CHAT_URL}/valid_freq.json": "d14e8bde94fa5556d4aad8fd3fb666df674e4fef8b4193c8c3c06c72822a366b",
        f"{_TOPICAL_CHAT_URL}/valid_rare.json": "b0f3c59584ea4ed61e368dc94feade6ba499a207a6437573b028d1f3ff918714",
        f"{_TOPICAL_CHAT_URL}/test_freq.json": "3c65693d59e40a1fb58ead35dcfe85fbcc88ea93a4d74557df620996f72c8f08",
        f"{_TOPICAL_CHAT_URL}/test_rare.json": "4f21a18be16e310840280678e7bb4646852573b239b69183ddf8898f40119567",
    }


class Dailydialog(_DialogueCorpusBuilder):
    """DailyDialog (Li et al., 2017). CC BY-NC-SA 4.0."""

    HOMEPAGE = "http://yanran.li/dailydialog"
    CHECKSUMS_BY_URL: ClassVar = {
        "http://yanran.li/files/ijcnlp_dailydialog.zip": (
            "c641e88cbf21fd7c1b57289387f9107d33fe8685a2b37fe8066b82776535ea89"
        )
    }


class Meld(_DialogueCorpusBuilder):
    """MELD (Poria et al., 2019). GPL-3.0."""

    HOMEPAGE = "https://github.com/declare-lab/MELD"
    CHECKSUMS_BY_URL: ClassVar = {
        f"{_MELD_URL}/train_sent_emo.csv": "d2fa2d6529cf03cac2989efec05c9b27d8fd2f4c8fc5974c7ae88aa537fa02db",
        f"{_MELD_URL}/dev_sent_emo.csv": "2e89c6f8aa182d6f62f8c6331aece905ac7273ca4999660bfb5213e1d0370c1c",
        f"{_MELD_URL}/test_sent_emo.csv": "8d37103938f7067600839fe29d5a114a6cd1bcdafb75bec101e06464c5006888",
    }


def load_tfds_shards(dataset_name: str, manual_directory: str | None, data_directory: Path) -> list[CorpusShard]:
    """Opens a TFDS data set, after building it if this is its first use.

    Args:
        dataset_name: A named corpus, or NAME[/CONFIG][:VERSION] from the TFDS catalog.
        manual_directory: A directory that contains the official files, to use in place of a download.
        data_directory: The directory in which TFDS stores its data sets.

    Returns:
        One shard for each split of the data set.

    Raises:
        UserError: If the name is invalid or unknown, or the data set cannot be built.
    """
    if not _CATALOG_NAME.fullmatch(dataset_name):
        raise UserError(f"tfds: requires a name from the TFDS catalog, as NAME[/CONFIG][:VERSION], not {dataset_name}")
    builder = _prepare_dataset(dataset_name, manual_directory, data_directory)
    digest_path = get_digest_path(builder)
    shards = []
    for split_name, split_info in builder.info.splits.items():
        shard_name = f"{dataset_name}, {split_name}"
        # A run records the digest of these files, to recognize its data in any later build.
        paths = (digest_path,) if digest_path.exists() else tuple(Path(path) for path in split_info.filepaths)
        read_dialogues = functools.partial(_read_split, builder, split_name, shard_name)
        shards.append(CorpusShard(shard_name, infer_split(split_name), paths, read_dialogues))
    return shards


def _prepare_dataset(dataset_name: str, manual_directory: str | None, data_directory: Path) -> tfds.core.DatasetBuilder:
    """Downloads and builds a data set unless `data_directory` already has it, and returns its builder."""
    if not sys.stderr.isatty():
        tfds.disable_progress_bar()
    try:
        with contextlib.redirect_stdout(sys.stderr):  # TFDS prints its progress to standard output
            builder = tfds.builder(dataset_name, data_dir=data_directory)
            if not builder.info.initialized:
                with _acquire_build_lock(builder.name, data_directory):
                    builder = _build_dataset(dataset_name, manual_directory, data_directory)
            elif not get_digest_path(builder).exists():
                # Wait for any job that is still writing the digest. A read-only directory has no such job.
                with contextlib.suppress(UserError), _acquire_build_lock(builder.name, data_directory):
                    pass
    except UserError:
        raise
    except tfds.core.DatasetNotFoundError:
        raise UserError(f"TensorFlow Datasets has no data set named {dataset_name}") from None
    except Exception as error:  # each builder has its own exceptions, as for a missing package or an unreachable server
        reason = str(error).strip().partition("\n")[0][:_MAX_REASON_LENGTH]
        raise UserError(
            f"cannot build {dataset_name}: {reason}",
            hint="if you have its official files, set `downloads` to their directory",
        ) from None
    check_file_format(builder)
    return builder


def _acquire_build_lock(builder_name: str, data_directory: Path) -> contextlib.AbstractContextManager[object]:
    """Waits until no other job is building `builder_name`, whose configs and versions share their downloads."""
    try:
        data_directory.mkdir(parents=True, exist_ok=True)
        return acquire_file_lock(data_directory / f"{builder_name}.lock")
    except OSError as error:
        raise UserError(
            f"cannot write to {data_directory}: {error.strerror}; set TFDS_DATA_DIR to another directory"
        ) from None


def _build_dataset(dataset_name: str, manual_directory: str | None, data_directory: Path) -> tfds.core.DatasetBuilder:
    """Builds a data set, unless another job has just built it, and returns a builder that has read its splits."""
    builder = tfds.builder(dataset_name, data_dir=data_directory)
    if builder.info.initialized:
        return builder
    builder.manual_directory = manual_directory
    download_config = tfds.download.DownloadConfig(manual_dir=manual_directory, try_download_gcs=False)
    builder.download_and_prepare(download_config=download_config, file_format=select_file_format())
    write_digest(builder)
    return builder


def _read_split(
    builder: tfds.core.DatasetBuilder, split_name: str, shard_name: str, reader_context: ReaderContext
) -> Iterator[Dialogue]:
    located_values = (
        (f"{shard_name} example {example_number}", _convert_to_json(example, builder.info.features))
        for example_number, example in enumerate(builder.as_data_source(split_name), 1)
    )
    return parse_records(located_values, reader_context)


def _convert_to_json(value: Any, feature: Any) -> Any:
    """Returns the `value` of a TFDS `feature` in JSON types, with strings for bytes and for class ids."""
    if isinstance(feature, tfds.features.Sequence):
        items = _transpose_columns(value) if isinstance(value, dict) else list(value)
        return [_convert_to_json(item, feature.feature) for item in items]
    if isinstance(value, dict):
        return {key: _convert_to_json(item, feature[key]) for key, item in value.items()}
    if isinstance(feature, tfds.features.ClassLabel):
        return feature.int2str(int(value)) if value >= 0 else None  # a negative id means unlabeled
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _transpose_columns(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Converts a dict of sequences into a list of dicts. Nested structures are dropped: no dialogue field is one."""
    flat_columns = {key: column for key, column in columns.items() if isinstance(column, np.ndarray | list)}
    return [dict(zip(flat_columns, row, strict=False)) for row in zip(*flat_columns.values(), strict=False)]
