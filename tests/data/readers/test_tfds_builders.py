"""Named corpora and `tfds:` data sets, with downloads from a server on loopback."""

import ast
import functools
import hashlib
import http.server
import inspect
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from emojax.data.config import DataConfig
from emojax.data.corpus_cache import load_corpus
from emojax.data.data_source import hash_shards, resolve_data_source
from emojax.data.readers.tfds_builders import Meld, gcs_utils, tfds
from emojax.errors import UserError
from emojax.io.input_files import hash_files
from tests.support.files import HEADER, build_tar, build_turn_rows, format_csv, read_turns

CONVERSATIONS_BY_SPLIT = {
    split: [[("a", f"Hi Zoë, {split} {index}", "joy"), ("b", "Go away", "anger")] for index in range(12)]
    for split in ("train", "dev", "test")
}
ARCHIVE = build_tar(
    {
        f"x/{split}.csv": format_csv([HEADER, *build_turn_rows(conversations)]).encode()
        for split, conversations in CONVERSATIONS_BY_SPLIT.items()
    }
)


class HelpDesk(tfds.core.GeneratorBasedBuilder):
    """A data set outside emojax's named corpora. Defining the class registers it as `help_desk`."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        turn_features = {
            "utterance": tfds.features.Text(),
            "speaker": tfds.features.ClassLabel(names=["USER", "AGENT"]),
        }
        features = {"utterances": tfds.features.Sequence(turn_features), "id": tfds.features.Text()}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        yield 0, {"id": "a", "utterances": [{"utterance": "Zoë?", "speaker": 0}, {"utterance": "Yes", "speaker": 1}]}


class QuestionHistory(tfds.core.GeneratorBasedBuilder):
    """A data set with the dialogue features of `qrecc`."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {name: tfds.features.Text() for name in ("question", "answer", "source")}
        features["context"] = tfds.features.Sequence(tfds.features.Text())
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        yield 0, {"context": [], "question": "Who?", "answer": "Ann", "source": "quac"}
        yield 1, {"context": ["Who?", "Ann"], "question": "When?", "answer": "Today", "source": "quac"}


class NumberedQuestions(QuestionHistory):
    """A data set with more examples than TFDS writes in one Parquet batch."""

    EXAMPLE_COUNT = 350

    def _generate_examples(self):
        for index in range(self.EXAMPLE_COUNT):
            yield index, {"context": [], "question": f"Is it {index}?", "answer": "Yes", "source": "quac"}


def hash_corpus(data):
    """Returns the digest that a run would record for the corpus `data`."""
    return hash_shards(resolve_data_source(DataConfig(data=data)))


def hide_array_record(monkeypatch):
    """Makes `array_record` unavailable, as on macOS and Windows, even if TFDS has already imported it."""
    monkeypatch.setitem(sys.modules, "array_record", None)
    monkeypatch.setattr("tensorflow_datasets.core.file_adapters.array_record_module", None)
    monkeypatch.setattr("tensorflow_datasets.core.data_sources.array_record.array_record_data_source", None)


@pytest.fixture(autouse=True)
def served_directory(tmp_path, monkeypatch):
    """The root directory of a loopback server that replaces MELD's site. TFDS also gets an empty data directory."""
    directory = tmp_path / "site"
    directory.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/meld.tar.gz"
            monkeypatch.setattr(Meld, "CHECKSUMS_BY_URL", {url: hashlib.sha256(ARCHIVE).hexdigest()})
            monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
            monkeypatch.setenv("no_proxy", "127.0.0.1")
            yield directory
        finally:
            server.shutdown()


def test_named_corpus_is_verified_downloaded_once_and_read_in_order(served_directory, capsys):
    archive_path = served_directory / "meld.tar.gz"
    with pytest.raises(UserError, match=r"cannot build meld.*`downloads`"):
        read_turns("meld")

    archive_path.write_bytes(ARCHIVE + b"!")
    with pytest.raises(UserError, match=r"is not the official meld\.tar\.gz"):
        read_turns("meld")

    archive_path.write_bytes(ARCHIVE)
    assert read_turns("meld") == [turns for conversations in CONVERSATIONS_BY_SPLIT.values() for turns in conversations]

    archive_path.unlink()
    assert load_corpus(DataConfig(data="meld")).summary["emotions"] == {"anger": 36}
    assert "tensorflow" not in sys.modules
    assert not capsys.readouterr().out


def test_downloads_directory_replaces_download(tmp_path):
    with pytest.raises(UserError, match=r"meld\.tar\.gz is missing"):
        read_turns("meld", downloads=str(tmp_path))
    (tmp_path / "meld.tar.gz").write_bytes(ARCHIVE)
    assert len(read_turns("meld", downloads=str(tmp_path))) == 36


def test_concurrent_jobs_build_a_named_corpus_only_once(served_directory, monkeypatch):
    (served_directory / "meld.tar.gz").write_bytes(ARCHIVE)
    fetch_file = Meld._fetch_verified_file
    fetched_urls = []

    def fetch_file_slowly(builder, url, *arguments):
        fetched_urls.append(url)
        time.sleep(0.5)  # the other job starts during the download
        return fetch_file(builder, url, *arguments)

    monkeypatch.setattr(Meld, "_fetch_verified_file", fetch_file_slowly)
    monkeypatch.setattr(sys, "stdout", sys.stdout)  # the threads may undo their redirections in either order
    with ThreadPoolExecutor() as executor:
        first_dialogues, second_dialogues = executor.map(read_turns, ["meld", "meld"])
    assert len(fetched_urls) == 1
    assert len(first_dialogues) == 36
    assert first_dialogues == second_dialogues


def test_built_corpus_is_read_without_writing_to_its_directory(tmp_path):
    expected = read_turns("tfds:help_desk")
    lock_path = tmp_path / "tfds" / "help_desk.lock"
    lock_path.unlink(missing_ok=True)
    lock_path.mkdir()  # unlike missing permissions, this also makes locking fail for root
    assert read_turns("tfds:help_desk") == expected

    (tmp_path / "tfds" / "help_desk" / "1.0.0" / "examples.sha256").unlink()
    assert read_turns("tfds:help_desk") == expected


def test_unwritable_data_directory_is_reported_without_blaming_downloads(tmp_path):
    (tmp_path / "tfds" / "meld.lock").mkdir(parents=True)
    with pytest.raises(UserError, match=r"cannot write to .*; set TFDS_DATA_DIR to another directory$"):
        read_turns("meld")


@pytest.mark.parametrize(("data", "dialogue_count"), [("meld", 36), ("tfds:numbered_questions", 350)])
def test_corpus_has_the_same_dialogues_without_array_record(
    served_directory, tmp_path, monkeypatch, data, dialogue_count
):
    (served_directory / "meld.tar.gz").write_bytes(ARCHIVE)
    expected = read_turns(data)
    assert len(expected) == dialogue_count

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "other"))
    with monkeypatch.context() as other_platform:
        hide_array_record(other_platform)
        assert read_turns(data) == expected
    assert read_turns(data) == expected  # the Parquet files stay readable once `array_record` is installed


def test_corpus_digest_depends_only_on_the_examples(tmp_path, monkeypatch):
    expected = hash_corpus("tfds:numbered_questions")
    hide_array_record(monkeypatch)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "same"))
    assert hash_corpus("tfds:numbered_questions") == expected

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "shorter"))
    monkeypatch.setattr(NumberedQuestions, "EXAMPLE_COUNT", 349)
    assert hash_corpus("tfds:numbered_questions") != expected


def test_build_without_a_digest_file_keeps_the_digest_of_its_records(tmp_path):
    read_turns("tfds:help_desk")
    build_directory = tmp_path / "tfds" / "help_desk" / "1.0.0"
    (build_directory / "examples.sha256").unlink()
    assert hash_corpus("tfds:help_desk") == hash_files(build_directory.glob("help_desk-train.*"))


def test_array_record_files_without_array_record_are_a_user_error(monkeypatch):
    pytest.importorskip("array_record")
    read_turns("tfds:help_desk")
    hide_array_record(monkeypatch)
    with pytest.raises(UserError, match="built in the array_record format; delete it"):
        read_turns("tfds:help_desk")


def test_catalog_data_set_keeps_question_after_context():
    texts = [[text for _, text, _ in turns] for turns in read_turns("tfds:question_history")]
    assert sorted(texts) == [["Who?", "Ann"], ["Who?", "Ann", "When?", "Today"]]


def test_catalog_data_set_has_bytes_and_class_labels_decoded():
    assert read_turns("tfds:help_desk") == [[("user", "Zoë?", None), ("agent", "Yes", None)]]


@pytest.mark.parametrize(
    ("dataset_name", "message"), [("zork", "no data set named zork"), ("kubric:x", "name from the TFDS catalog")]
)
def test_name_outside_catalog_is_rejected(dataset_name, message):
    with pytest.raises(UserError, match=message):
        read_turns(f"tfds:{dataset_name}")


def test_tfds_source_defines_and_reads_private_gcs_switch():
    # `hasattr` would always be true, because emojax's own assignment creates the attribute.
    syntax_tree = ast.parse(inspect.getsource(gcs_utils))
    usages = {
        type(node.ctx) for node in ast.walk(syntax_tree) if isinstance(node, ast.Name) and node.id == "_is_gcs_disabled"
    }
    assert usages == {ast.Store, ast.Load}
    assert gcs_utils._is_gcs_disabled is True
