"""Scores replies from any system on all metrics whose resources are available."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from emojax.config import BaseConfig, define_field
from emojax.data.labeling.bundled_classifier import load_bundled_classifier
from emojax.errors import UserError
from emojax.evaluation import reply_metrics
from emojax.evaluation.digests import compute_file_digest
from emojax.evaluation.held_out_data import EvaluationExample
from emojax.evaluation.judges.models import BundledJudge, EntityRecognizer, FineTunedJudge, Judge, LanguageModel
from emojax.evaluation.report import ConfusionMatrix
from emojax.io.input_files import list_input_files
from emojax.metrics.bootstrap import Estimate, Statistic, bootstrap_statistics
from emojax.metrics.text_metrics import Tokens, WordFrequencies
from emojax.text.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True, kw_only=True)
class ResourceConfig(BaseConfig):
    """The pretrained resources that some metrics require."""

    judge: str | None = define_field(
        None, "the emotion judge: a directory from python -m emojax.judge (default: the bundled classifier)"
    )
    vectors: str | None = define_field(None, "a text file of word vectors, for the embedding metrics")
    entities: str | None = define_field(
        None, "a named-entity recognizer on the Hugging Face hub, such as dslim/bert-base-NER"
    )
    fluency: str | None = define_field(
        None,
        "a causal language model on the Hugging Face hub, such as distilbert/distilgpt2, for fluency and relevance",
    )


class ScoringResult(NamedTuple):
    """The scores of a set of replies.

    Attributes:
        estimates: The estimate of each metric that was measured, or None where it is undefined.
        confusion: The judge's confusion matrix, or None if emotions were not judged.
        reply_values: Lists with one value per reply, by their keys in saved replies.
    """

    estimates: dict[str, Estimate | None]
    confusion: ConfusionMatrix | None
    reply_values: dict[str, Sequence[Any]]


class Scorer:
    """Computes the metrics of reply texts.

    Attributes:
        judge: The emotion classifier.
        signature: The resources' part of a report's signature.
    """

    def __init__(self, config: ResourceConfig, precision: str = "float32") -> None:
        """Loads the resources immediately, so that a missing one raises an error before any reply is generated.

        Args:
            config: The resources to load.
            precision: The dtype of the fine-tuned judge and the entity recognizer.
        """
        self.judge: Judge = FineTunedJudge(Path(config.judge), precision) if config.judge else BundledJudge()
        self._vectors_path = Path(config.vectors) if config.vectors else None
        self._recognizer = EntityRecognizer(config.entities, precision) if config.entities else None
        self._language_model = LanguageModel(config.fluency) if config.fluency else None
        self.signature = {
            "judge": f"{self.judge.metadata['name']} {self.judge.metadata['digest']}",
            "vectors": _compute_vectors_digest(self._vectors_path) if self._vectors_path else config.vectors,
            "entities": config.entities,
            "fluency": config.fluency,
            "precision": precision,
        }

    def validate_emotions(self, emotions: Sequence[str]) -> None:
        """Raises `UserError` if a fine-tuned judge lacks one of `emotions`. The bundled one then skips its metric."""
        missing_emotions = [emotion for emotion in emotions if emotion not in self.judge.labels]
        if missing_emotions and not isinstance(self.judge, BundledJudge):
            raise UserError(
                f"`judge` has no label for the run's emotions {', '.join(missing_emotions)};"
                f" its labels are {', '.join(self.judge.labels)}"
            )

    def score_replies(
        self,
        examples: Sequence[EvaluationExample],
        replies: Sequence[Tokens],
        word_frequencies: WordFrequencies,
        vocabulary: Vocabulary,
    ) -> ScoringResult:
        """Scores a system's replies, including their similarity to the references.

        Args:
            examples: The contexts, references and target emotions.
            replies: One tokenized reply per example.
            word_frequencies: The word counts of the training replies.
            vocabulary: The run's vocabulary, which determines the unknown words.

        Returns:
            The scores.
        """
        references = [example.reference for example in examples]
        groups = _measure_words(examples, replies, word_frequencies, vocabulary)
        groups.append(reply_metrics.measure_bleu(replies, references))
        if self._vectors_path:
            groups.append(reply_metrics.measure_embedding_similarity(replies, references, self._vectors_path))
        target_emotions = [example.target_emotion for example in examples]
        judged_groups, confusion = self._run_judges(examples, replies, target_emotions)
        return _build_result(examples, groups + judged_groups, confusion)

    def score_references(
        self, examples: Sequence[EvaluationExample], word_frequencies: WordFrequencies, vocabulary: Vocabulary
    ) -> ScoringResult:
        """Scores the references as if they were replies, each with its label as the target emotion.

        Args:
            examples: The contexts and references.
            word_frequencies: The word counts of the training replies.
            vocabulary: The run's vocabulary, which determines the unknown words.

        Returns:
            The scores, without the metrics of similarity to the references.
        """
        references = [example.reference for example in examples]
        groups = _measure_words(examples, references, word_frequencies, vocabulary)
        reference_emotions = [example.reference_emotion for example in examples]
        judged_groups, confusion = self._run_judges(examples, references, reference_emotions)
        return _build_result(examples, groups + judged_groups, confusion)

    def _run_judges(
        self, examples: Sequence[EvaluationExample], replies: Sequence[Tokens], target_emotions: Sequence[str]
    ) -> tuple[list[reply_metrics.MetricGroup], ConfusionMatrix | None]:
        """Returns the measurements of the pretrained models that are available, and any confusion matrix."""
        groups = []
        confusion = None
        if self._recognizer:
            groups.append(reply_metrics.measure_entities(replies, self._recognizer))
        if self._language_model:
            references = [example.reference for example in examples]
            contexts = [example.context for example in examples]
            groups.append(reply_metrics.measure_fluency(replies, references, self._language_model))
            groups.append(reply_metrics.measure_relevance(replies, contexts, self._language_model))
        if self._can_judge_emotions(examples, set(target_emotions)):
            emotion_group, confusion = reply_metrics.measure_emotion_accuracy(replies, target_emotions, self.judge)
            groups.append(emotion_group)
        return groups, confusion

    def _can_judge_emotions(self, examples: Sequence[EvaluationExample], emotions: set[str]) -> bool:
        if len(emotions) < 2 or not emotions <= set(self.judge.labels):
            return False
        if not isinstance(self.judge, BundledJudge):
            return True
        context_turns = (turn for example in examples for turn in example.context)
        return load_bundled_classifier().supports_language(context_turns)


def _compute_vectors_digest(vectors_path: Path) -> str:
    # The members of one archive all have the archive's path, which is hashed once.
    distinct_paths = dict.fromkeys(input_file.path for input_file in list_input_files(vectors_path))
    return compute_file_digest(distinct_paths)


def _measure_words(
    examples: Sequence[EvaluationExample],
    replies: Sequence[Tokens],
    word_frequencies: WordFrequencies,
    vocabulary: Vocabulary,
) -> list[reply_metrics.MetricGroup]:
    """Returns the measurements that require neither a pretrained resource nor the references."""
    contexts = [example.context for example in examples]
    groups = [reply_metrics.measure_surface_form(replies, contexts, vocabulary)]
    if word_frequencies.total_count:
        groups.append(reply_metrics.measure_informativeness(replies, contexts, word_frequencies))
    return groups


def _build_result(
    examples: Sequence[EvaluationExample],
    groups: Sequence[reply_metrics.MetricGroup],
    confusion: ConfusionMatrix | None,
) -> ScoringResult:
    """Merges `groups`, and bootstraps their statistics."""
    statistics: dict[str, Statistic] = {}
    reply_values: dict[str, Sequence[Any]] = {}
    for group in groups:
        statistics |= group.statistics
        reply_values |= group.reply_values
    dialogue_indices = np.array([example.dialogue_index for example in examples])
    return ScoringResult(bootstrap_statistics(statistics, dialogue_indices), confusion, reply_values)
