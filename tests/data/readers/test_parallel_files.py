"""Reading parallel source and target files."""

import pytest

from emojax.data.config import ReadingConfig
from emojax.data.data_source import resolve_data_source
from emojax.errors import UserError
from tests.support.reading import get_texts, read_dialogues, read_texts, write_files


@pytest.mark.parametrize(
    "patterns",
    [
        ("{}_source.txt", "{}_target.txt"),
        ("{}.src", "{}.tgt"),
        ("src-{}.txt", "tgt-{}.txt"),
        ("{}.post", "{}.response"),
        ("{}.from", "{}.to"),
        ("post.{}", "response.{}"),
        ("source/{}.txt", "target/{}.txt"),
        ("{}/src.txt", "{}/trg.txt"),
    ],
    ids=lambda patterns: patterns[0],
)
def test_parallel_files_are_paired_within_each_split(tmp_path, patterns):
    source, target = patterns
    for split in ("train", "dev"):
        write_files(tmp_path, {source.format(split): f"{split}?\n", target.format(split): f"{split}!\n"})
    shards = resolve_data_source(ReadingConfig(data=str(tmp_path)))
    assert [shard.split for shard in shards] == ["train", "valid"]
    assert shards[0].files == (tmp_path / source.format("train"), tmp_path / target.format("train"))
    assert read_texts(tmp_path) == [["train?", "train!"], ["dev?", "dev!"]]


def test_read_parallel_dialogues_keeps_pairing_after_blank_lines(tmp_path):
    write_files(
        tmp_path, {"a.src": "a\n\nc\nd __eou__ e\n\n", "a.tgt": "A\nB\n\nE", "vocab.src": "a", "vocab.tgt": "A"}
    )
    dialogues, _ = read_dialogues(tmp_path)
    assert get_texts(dialogues) == [["a", "A"], ["", "B"], ["c", ""], ["d", "e", "E"]]
    assert dialogues[-1].reply_indices == [2]


def test_read_parallel_dialogues_raises_for_unequal_line_counts(tmp_path):
    with pytest.raises(UserError, match=r"a\.tgt has no line 2"):
        read_texts(write_files(tmp_path, {"a.src": "a\nb\n", "a.tgt": "A\n"}))


@pytest.mark.parametrize("name", ["source.txt", "target.txt"])
def test_check_single_file_raises_for_one_of_two_parallel_files(tmp_path, name):
    write_files(tmp_path, dict.fromkeys(["source.txt", "target.txt"], "a\nb\n\nc\nd\n"))
    with pytest.raises(UserError, match="parallel files"):
        read_texts(tmp_path / name)
