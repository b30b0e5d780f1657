"""The models that score a reply's emotion, named entities, fluency and relevance."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float

from emojax.data.labeling.bundled_classifier import CLASSIFIER_WEIGHTS_PATH, load_bundled_classifier
from emojax.data.labeling.label_source import EmotionClassifier
from emojax.errors import UserError
from emojax.evaluation.digests import compute_file_digest
from emojax.evaluation.judges.pretrained import MAX_TOKEN_COUNT, PretrainedModel
from emojax.io.input_files import read_json
from emojax.text.tokenizer import detokenize

JUDGE_METADATA_FILE = "judge.json"
CLASSIFIER_AUTO_CLASS = "AutoModelForSequenceClassification"
BUNDLED_JUDGE_NAME = "the bundled labeller"
"""This name is part of saved signatures, so changing it would make saved scores incomparable."""
OUTSIDE_LABEL = "O"
"""The tag of a token that is outside any named entity."""
MAX_CONTEXT_TOKEN_COUNT = 64
"""The language model reads this many final tokens of a context."""


class Judge(EmotionClassifier, Protocol):
    """An emotion classifier that identifies itself in reports."""

    @property
    def metadata(self) -> dict[str, Any]:
        """Its `name`, the `digest` of its weights, and its test accuracies if they are known."""


class BundledJudge:
    """The bundled classifier as a `Judge`. It overestimates the accuracy of a model that was trained on its labels."""

    def __init__(self) -> None:
        self._classifier = load_bundled_classifier()
        self.labels = self._classifier.labels
        self.metadata = {"name": BUNDLED_JUDGE_NAME, "digest": compute_file_digest([CLASSIFIER_WEIGHTS_PATH])}

    def predict_probabilities(self, texts: Sequence[Sequence[str]]) -> Float[np.ndarray, "texts labels"]:
        """Returns the probability of each label for each of the tokenized `texts`."""
        return self._classifier.predict_probabilities(texts)


class FineTunedJudge:
    """A `Judge` that `train_judge` saved."""

    def __init__(self, directory: Path, precision: str) -> None:
        """Loads the judge in `directory`, with weights of the dtype `precision`."""
        metadata_path = directory / JUDGE_METADATA_FILE
        if not metadata_path.is_file():
            raise UserError(
                f"`judge`={directory} has no {JUDGE_METADATA_FILE}; train a judge with python -m emojax.judge"
            )
        saved_metadata = read_json(metadata_path)
        self._classifier = PretrainedModel(str(directory), CLASSIFIER_AUTO_CLASS, precision)
        self.labels = [label for _, label in sorted(self._classifier.model.config.id2label.items())]
        self.metadata = {
            "name": f"fine-tuned {saved_metadata['base']}",
            "digest": compute_file_digest(sorted(directory.glob("*.safetensors"))),
            "accuracy": saved_metadata["accuracy"],
            "balanced_accuracy": saved_metadata["balanced_accuracy"],
        }

    def predict_probabilities(self, texts: Sequence[Sequence[str]]) -> Float[np.ndarray, "texts labels"]:
        """Returns the probability of each label for each of the tokenized `texts`."""
        return classify_texts(self._classifier, [detokenize(tokens) for tokens in texts])


def classify_texts(classifier: PretrainedModel, texts: Sequence[str]) -> Float[np.ndarray, "texts labels"]:
    """Returns the probability that the sequence `classifier` gives to each label for each of `texts`."""

    def classify_batch(batch: list[str]) -> list[list[float]]:
        logits = classifier.model(**classifier.encode(batch)).logits
        return logits.float().softmax(-1).tolist()

    return np.array(classifier.map_batches(texts, classify_batch))


class EntityRecognizer:
    """A pretrained named-entity tagger."""

    def __init__(self, name: str, precision: str = "float32") -> None:
        """Loads the model with the hub id or directory `name`, with weights of the dtype `precision`."""
        self._tagger = PretrainedModel(name, "AutoModelForTokenClassification", precision)
        if OUTSIDE_LABEL not in self._tagger.model.config.label2id:
            raise UserError(f"`entities`={name} is not a named-entity recognizer: it has no label {OUTSIDE_LABEL}")

    def has_entity(self, texts: Sequence[str]) -> list[bool]:
        """Returns, for each of `texts`, whether any of its tokens is tagged as part of an entity."""
        return self._tagger.map_batches(texts, self._detect_batch_entities)

    def _detect_batch_entities(self, batch: list[str]) -> list[bool]:
        model = self._tagger.model
        inputs = self._tagger.encode(batch, return_special_tokens_mask=True)
        word_mask = inputs.pop("special_tokens_mask") == 0
        entity_mask = model(**inputs).logits.argmax(-1) != model.config.label2id[OUTSIDE_LABEL]
        return (entity_mask & word_mask).any(-1).tolist()


class _Continuation(NamedTuple):
    """The `target_ids` to score, and the `prefix_ids` that they follow."""

    prefix_ids: tuple[int, ...]
    target_ids: tuple[int, ...]

    def get_lengths(self) -> tuple[int, int]:
        return len(self.prefix_ids), len(self.target_ids)


class LanguageModel:
    """A pretrained causal language model.

    It always runs in float32: GPT-2's logits are near -100, where consecutive bfloat16 values are 0.5 apart.
    """

    def __init__(self, name: str) -> None:
        """Loads the model with the hub id or directory `name`."""
        self._pretrained = PretrainedModel(name, "AutoModelForCausalLM")
        if not self._pretrained.tokenizer.bos_token:
            raise UserError(f"`fluency`={name} is not a causal language model: its tokenizer has no BOS token")

    def compute_surprisals(
        self, texts: Sequence[str], contexts: Sequence[Sequence[str]] | None = None
    ) -> list[tuple[float, int]]:
        """Scores texts. A text is split into the same tokens whatever its context.

        Args:
            texts: The texts to score.
            contexts: For each text, the turns that precede it, each of which gets a line after the BOS token.
                Default: no turns.

        Returns:
            The negative log-probability of each text given its context, and its token count.
        """
        if contexts is None:
            contexts = [()] * len(texts)
        continuations = [self._encode(text, turns) for text, turns in zip(texts, contexts, strict=True)]
        return self._pretrained.map_batches(continuations, self._compute_batch_surprisals, _Continuation.get_lengths)

    def _encode(self, text: str, turns: Sequence[str]) -> _Continuation:
        pretrained = self._pretrained
        bos_id, *target_ids = pretrained.tokenize(pretrained.tokenizer.bos_token + text)[:MAX_TOKEN_COUNT]
        context_text = "".join(f"{turn}\n" for turn in turns[-MAX_CONTEXT_TOKEN_COUNT:])
        context_ids = pretrained.tokenize(context_text)[-MAX_CONTEXT_TOKEN_COUNT:]
        return _Continuation((bos_id, *context_ids), tuple(target_ids))

    def _compute_batch_surprisals(self, batch: list[_Continuation]) -> Iterable[tuple[float, int]]:
        pretrained = self._pretrained
        input_ids = [[*prefix_ids, *target_ids] for prefix_ids, target_ids in batch]
        inputs = pretrained.tokenizer.pad({"input_ids": input_ids}, return_tensors="pt").to(pretrained.device)
        # The output layer is skipped at the positions that precede every target.
        padded_length = inputs["input_ids"].shape[1]
        logit_count = padded_length - min(len(prefix_ids) for prefix_ids, _ in batch) + 1
        logits = pretrained.model(**inputs, logits_to_keep=logit_count, use_cache=False).logits

        for row, (prefix_ids, target_ids) in enumerate(batch):
            start = len(prefix_ids) - 1 - padded_length  # negative, so it is valid if the model returns all logits
            log_probabilities = logits[row, start : start + len(target_ids)].log_softmax(-1)
            target_log_probabilities = log_probabilities[list(range(len(target_ids))), list(target_ids)]
            yield -target_log_probabilities.sum().item(), len(target_ids)
