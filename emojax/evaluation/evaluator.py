"""Evaluates a model, or a file of external replies, on a run's held-out data."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from emojax.data.readers.json_files import ExternalReply, read_external_replies
from emojax.errors import UserError
from emojax.evaluation.digests import compute_json_digest
from emojax.evaluation.held_out_data import EvaluationConfig, EvaluationExample, load_held_out_data
from emojax.evaluation.judges.models import BundledJudge
from emojax.evaluation.keyword_metrics import apply_keyword_metrics
from emojax.evaluation.likelihood import estimate_likelihood
from emojax.evaluation.report import MADE_TRAINING_LABELS_KEY, EvaluationReport
from emojax.evaluation.scorer import Scorer
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.request_encoding import Request
from emojax.inference.responder import Responder
from emojax.metrics.bootstrap import bootstrap_statistics, make_mean_statistic
from emojax.metrics.text_metrics import Tokens, WordFrequencies
from emojax.runs.loaded_model import LoadedModel
from emojax.runs.model_source import SOURCE_DIGEST_KEY
from emojax.runs.run_directory import RunDirectory
from emojax.text.tokenizer import detokenize, normalize_label, normalize_token, tokenize

ReplyRecord = dict[str, Any]
"""One line of a JSON Lines file of prompts or replies."""

REPLY_LIST_SYSTEM_NAME = "replies"
"""The name of an external system whose replies are a list, and so have no file name."""

_ALIGNMENT_HINT = "reply to the prompts of `prompts_path` in order, and evaluate with the same flags"


class EvaluationResult(NamedTuple):
    """The output of an evaluation.

    Attributes:
        report: The corpus-level scores.
        records: For each selected example, its prompt, reply, reference and per-reply values.
    """

    report: EvaluationReport
    records: list[ReplyRecord]


class Evaluator:
    """Evaluates any number of systems on the same held-out examples."""

    def __init__(self, run: RunDirectory, config: EvaluationConfig) -> None:
        """Loads the split that `config` names with the preprocessing of `run`, and selects the examples."""
        self._run = run
        self._config = config
        self._held_out_data = load_held_out_data(run, config)
        self._selected_examples = self._held_out_data.select_examples(config.replies, config.ask)

    def build_prompts(self) -> list[ReplyRecord]:
        """Returns the context and the requested emotion of each selected example, in the input format of `generate`."""
        return [
            {"context": [detokenize(turn) for turn in example.context], "emotion": self._get_requested_emotion(example)}
            for example in self._selected_examples
        ]

    def evaluate_model(
        self, responder: Responder, generation_config: GenerationConfig, scorer: Scorer
    ) -> EvaluationResult:
        """Scores a model's replies to the selected examples, and its likelihood on the whole split.

        Args:
            responder: The model.
            generation_config: The search options. Its batch size and seed also apply to the likelihood.
            scorer: The scorer of the replies.

        Returns:
            The report and the per-reply records.
        """
        scorer.validate_emotions(responder.emotions)
        model = responder.model
        generation_config = generation_config.apply_style_defaults()
        model_signature = self._build_model_signature(model, generation_config)

        requests = [
            Request(example.context, self._get_requested_emotion(example)) for example in self._selected_examples
        ]
        replies = [n_best[0] for n_best in responder.generate_replies(requests, 1, generation_config)]
        report, records = self._score_replies(model.run.settings.model, [reply.tokens for reply in replies], scorer)
        truncation_scores = bootstrap_statistics(
            {"cut_off": make_mean_statistic([reply.cut_off for reply in replies])},
            np.array([example.dialogue_index for example in self._selected_examples]),
        )

        all_examples = self._held_out_data.examples
        batch_size = generation_config.batch_size
        likelihood = estimate_likelihood(model, all_examples, self._config.samples, batch_size, generation_config.seed)
        statistics = apply_keyword_metrics(likelihood.build_statistics(), model, all_examples, batch_size)
        likelihood_scores = bootstrap_statistics(statistics, all_examples.dialogue_index)

        for record, example, reply in zip(records, self._selected_examples, replies, strict=True):
            record["cut_off"] = reply.cut_off
            record.update(reply.keyword_fields)
            record["reference_likelihood"] = likelihood.example_to_json(example.example_index)
        report = dataclasses.replace(
            report,
            settings=model.run.settings.to_json(),
            signature=report.signature | model_signature,
            scores={**report.scores, **likelihood_scores, **truncation_scores},
        )
        return EvaluationResult(report, records)

    def evaluate_file(self, replies_path: Path, scorer: Scorer) -> EvaluationResult:
        """Scores the replies of an external system.

        Args:
            replies_path: A file with one reply to each prompt of `build_prompts`, in the same order.
            scorer: The scorer of the replies.

        Returns:
            The report and the per-reply records.

        Raises:
            UserError: If the number of replies, or a context or emotion that the file repeats, does not match.
        """
        replies = list(read_external_replies(replies_path))
        if len(replies) != len(self._selected_examples):
            raise UserError(
                f"{replies_path} has {len(replies):,} replies for {len(self._selected_examples):,} contexts",
                hint=_ALIGNMENT_HINT,
            )
        for reply, example in zip(replies, self._selected_examples, strict=True):
            self._validate_external_reply(reply, example)
        return self.evaluate_texts([reply.text for reply in replies], scorer, replies_path.stem)

    def evaluate_texts(
        self, texts: Sequence[str], scorer: Scorer, system_name: str = REPLY_LIST_SYSTEM_NAME
    ) -> EvaluationResult:
        """Scores the replies of an external system.

        Args:
            texts: One reply to each prompt of `build_prompts`, in the same order.
            scorer: The scorer of the replies.
            system_name: The system's name in the report.

        Returns:
            The report and the per-reply records.

        Raises:
            UserError: If the number of replies is not the number of prompts.
        """
        scorer.validate_emotions(self._held_out_data.emotions)
        if len(texts) != len(self._selected_examples):
            raise UserError(f"there are {len(texts):,} replies for {len(self._selected_examples):,} prompts")
        tokenized_replies = [tokenize(text, self._run.settings.tokenizer) for text in texts]
        return self._score_replies(system_name, tokenized_replies, scorer)

    def _get_requested_emotion(self, example: EvaluationExample) -> str | None:
        """Returns the emotion to condition the system on, or None if the system chooses it."""
        return None if self._config.ask == "nothing" else example.target_emotion

    def _validate_external_reply(self, reply: ExternalReply, example: EvaluationExample) -> None:
        """Raises `UserError` if `reply` repeats an emotion or a last turn that differs from the prompt's."""
        requested_emotion = self._get_requested_emotion(example)
        if reply.emotion and requested_emotion and normalize_label(reply.emotion) != requested_emotion:
            message = f"{reply.location}: the emotion is {reply.emotion}, expected {requested_emotion}"
            raise UserError(message, hint=_ALIGNMENT_HINT)
        if not reply.context:
            return
        if _extract_alphanumeric(reply.context[-1]) != _extract_alphanumeric(detokenize(example.context[-1])):
            raise UserError(f"{reply.location}: the context differs from the prompt's", hint=_ALIGNMENT_HINT)

    def _score_replies(self, system_name: str, replies: Sequence[Tokens], scorer: Scorer) -> EvaluationResult:
        """Returns the part of an evaluation that requires only the text of `replies`."""
        examples = self._selected_examples
        word_frequencies = self._held_out_data.count_training_words()
        system_result = scorer.score_replies(examples, replies, word_frequencies, self._run.vocabulary)
        reference_result = scorer.score_references(examples, word_frequencies, self._run.vocabulary)
        made_training_labels = isinstance(scorer.judge, BundledJudge) and self._run.data.label_source == "model"
        report = EvaluationReport(
            system=system_name,
            settings={},
            signature={"model": system_name, **self._build_data_signature(word_frequencies), **scorer.signature},
            judge={**scorer.judge.metadata, MADE_TRAINING_LABELS_KEY: made_training_labels},
            scores=system_result.estimates,
            confusion=system_result.confusion,
            references=reference_result.estimates,
            references_confusion=reference_result.confusion,
        )

        records = self.build_prompts()
        for index, (record, reply, example) in enumerate(zip(records, replies, examples, strict=True)):
            record["response"] = detokenize(reply)
            record["reference"] = detokenize(example.reference)
            record["reference_emotion"] = example.reference_emotion
            record.update({key: values[index] for key, values in system_result.reply_values.items()})
        return EvaluationResult(report, records)

    def _build_data_signature(self, word_frequencies: WordFrequencies) -> dict[str, Any]:
        """Returns the signature entries that identify the examples, the word frequencies and the vocabulary."""
        serialized_examples = [example.to_json() for example in self._selected_examples]
        return {
            "data": self._config.data or self._run.settings.data,
            "columns": self._config.columns,
            "split": self._config.split,
            "replies": len(self._selected_examples),
            "ask": self._config.ask,
            "examples": len(self._held_out_data.examples),
            "cases": compute_json_digest([serialized_examples, sorted(word_frequencies.counts.items())]),
            "words": len(self._run.vocabulary),
            "vocabulary": compute_json_digest(sorted(self._run.vocabulary.ids)),
        }

    def _build_model_signature(self, model: LoadedModel, generation_config: GenerationConfig) -> dict[str, Any]:
        """Returns the signature entries that identify the code, checkpoint and search, with all defaults resolved."""
        search_config = generation_config.build_search_config(model.run)
        return {
            SOURCE_DIGEST_KEY: model.identify_source(),
            "step": model.step,
            "precision": model.precision,
            "samples": self._config.samples,
            **generation_config.to_json(),
            "min_length": search_config.min_length,
            "max_length": search_config.max_length,
        }


def _extract_alphanumeric(text: str) -> str:
    """Returns the normalized letters and digits of `text`, which do not depend on how it was tokenized."""
    return "".join(filter(str.isalnum, normalize_token(text)))
