"""Corpus preparation in processes with different string hashes."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import sys

from emojax.data.config import DataConfig
from emojax.data.corpus_cache import load_corpus

corpus = load_corpus(DataConfig(data=sys.argv[1]))
print(*corpus.emotions, corpus.fingerprint)
"""


@pytest.mark.slow
def test_load_corpus_gives_same_fingerprint_under_any_hash_seed(toy_data, tmp_path):
    def run_program(hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed, "EMOJAX_CACHE": str(tmp_path / hash_seed)}
        return subprocess.check_output([sys.executable, "-c", PROGRAM, toy_data], env=environment, text=True)

    output = run_program(hash_seed="1")
    assert output.startswith("anger happy sad ")
    assert run_program(hash_seed="2") == output
