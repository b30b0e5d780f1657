"""The description of one benchmark, and the synthetic corpus that it runs on."""

import dataclasses
from pathlib import Path
from typing import Any

from pytorch_baseline import workload

from emojax.data.config import DataConfig
from emojax.data.corpus import Corpus
from emojax.data.corpus_cache import load_corpus
from emojax.runs.settings import Settings, resolve_new_settings

BEAM_SIZE = 5
SEARCH_LENGTH = 30
"""Every timed search generates exactly this many tokens, so its speed does not depend on the weights."""
LATENT_TEMPERATURE: Any = 1.0
PAPER_VOCAB_SIZE = 40_000
PAPER_EMOTION_WORD_COUNT = 4_289


@dataclasses.dataclass(frozen=True)
class BenchmarkCase:
    """One job to time. A worker process receives its fields as JSON.

    Attributes:
        job: train, loop (training with a no-op step), score or search.
        overrides: The fields of `Settings` that differ from their defaults.
        precision: One of `PRECISIONS`.
        batch_count: The number of batches that one round times.
        seed: The seed of the contexts that are searched.
        run_directory: The directory that training writes to.
        should_time_bare_step: Whether to also time the compiled training step without the loop.
        is_trial: Whether to wait for `bench.trials` before timing, and to save no checkpoint.
    """

    job: str
    overrides: dict[str, Any]
    precision: str
    batch_count: int
    seed: int
    run_directory: str
    should_time_bare_step: bool = False
    is_trial: bool = False

    @property
    def settings(self) -> Settings:
        """The defaults with `overrides` applied."""
        return resolve_new_settings(self.overrides)

    def load_corpus(self) -> Corpus:
        """Returns the corpus of `settings`, from the cache if it is already prepared."""
        return load_corpus(self.settings.extract_config(DataConfig))

    def assert_matches_baseline(self) -> None:
        """Asserts that emojax has the PyTorch baseline's vocabulary sizes, and truncates or drops no text."""
        corpus = self.load_corpus()
        settings = self.settings
        assert len(corpus.vocabulary) == PAPER_VOCAB_SIZE, "too few dialogues to fill the vocabulary"
        assert corpus.vocabulary.emotion_word_count == PAPER_EMOTION_WORD_COUNT
        assert corpus.train.compute_max_shape().context_length < settings.max_context_length, "contexts are truncated"
        assert settings.max_reply_length >= workload.MAX_TURN_LENGTH, "long replies are dropped"


def write_workload(output_directory: Path, preset: str, dialogue_count: int, seed: int) -> dict[str, Any]:
    """Writes a synthetic corpus and its emotion lexicon.

    Args:
        output_directory: The directory for the files.
        preset: The preset whose vocabulary size the lexicon is scaled to.
        dialogue_count: The number of dialogues.
        seed: The seed of the dialogues.

    Returns:
        The fields of `Settings` that train on the corpus.
    """
    workload.write_files(output_directory, workload.generate_dialogues(dialogue_count, seed))
    overrides = {"preset": preset, "data": str(output_directory / "dialogues.jsonl")}
    # The baseline's emotion words are the least frequent of its vocabulary, so emojax's must be too.
    words = load_corpus(resolve_new_settings(overrides).extract_config(DataConfig)).vocabulary.words
    generic_word_count = len(words) * (workload.VOCAB_SIZE - workload.EMOTION_WORD_COUNT) // workload.VOCAB_SIZE
    lexicon_path = output_directory / "lexicon.txt"
    lexicon_path.write_text("\n".join(words[generic_word_count:]))
    return overrides | {"lexicon": str(lexicon_path)}
