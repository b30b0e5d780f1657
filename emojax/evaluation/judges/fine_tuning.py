"""Trains the emotion judge of the ME-VRPG paper's section 4.3: a BERT-family model, fine-tuned on labeled texts."""

import collections
import dataclasses
import json
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from emojax.config import BaseConfig, define_field
from emojax.data.config import DataConfig
from emojax.data.data_source import resolve_data_source
from emojax.data.labeling.label_source import build_label_mapper
from emojax.data.readers.goemotions import EMOTION_NAMES_FILE, read_goemotions
from emojax.data.splits import read_splits
from emojax.errors import UserError
from emojax.evaluation.judges.models import CLASSIFIER_AUTO_CLASS, JUDGE_METADATA_FILE, classify_texts
from emojax.evaluation.judges.pretrained import PretrainedModel, import_optional_dependency
from emojax.io.atomic_write import create_atomically, translate_write_errors
from emojax.runtime.cpu_features import cpu_has_bfloat16
from emojax.text.tokenizer import detokenize, tokenize

log = logging.getLogger(__name__)

SPLITS = ("train", "test")
WARMUP_FRACTION = 0.06
"""The fraction of the steps during which the learning rate increases."""
BATCHES_PER_POOL = 50
"""The number of batches whose texts are sorted by length together."""
CLASS_WEIGHT_EXPONENT = -0.5
"""A label's loss is weighted by its count to this power, so that rare emotions are learned too."""
MAX_GRADIENT_NORM = 1.0
PROGRESS_LOG_COUNT = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class FineTuningConfig(BaseConfig):
    """The base model and the hyperparameters of a judge."""

    base: str = define_field(
        "distilbert/distilbert-base-uncased", "the text encoder to fine-tune: a Hugging Face model id, or a directory"
    )
    epochs: int = define_field(1, "the number of passes over the training texts", minimum=1)
    batch_size: int = define_field(32, "the number of texts per training step", minimum=1)
    learning_rate: float = define_field(5e-5, "the peak learning rate of AdamW")
    seed: int = define_field(0, "the random seed of the classification layer, dropout and shuffling")


class LabeledText(NamedTuple):
    """A `text` with its emotion `label`."""

    text: str
    label: str


def load_labeled_texts(config: DataConfig) -> dict[str, list[LabeledText]]:
    """Loads a judge's texts, tokenized and detokenized so that they have the spacing of generated replies.

    Args:
        config: The data, which is the GoEmotions directory or dialogues with labeled turns, and its label mapping.

    Returns:
        The texts of each of `SPLITS`, without those that have no label.

    Raises:
        UserError: If the training split has fewer than two labels, or if the test split is empty.
    """
    tokenized_splits = _read_tokenized_splits(config)
    map_label = build_label_mapper(config)
    texts_by_split: dict[str, list[LabeledText]] = {split: [] for split in SPLITS}
    for split in SPLITS:
        for tokens, original_label in tokenized_splits[split]:
            if label := map_label(original_label):
                texts_by_split[split].append(LabeledText(detokenize(tokens), label))

    train_texts = texts_by_split["train"]
    test_texts = texts_by_split["test"]
    if len(_collect_labels(train_texts)) < 2 or not test_texts:
        raise UserError(
            f"`data`={config.data} has {len(train_texts):,} labeled training texts and {len(test_texts):,} labeled test"
            " texts; a judge requires training texts with at least two distinct labels, and at least one test text"
        )
    return texts_by_split


def train_judge(
    texts_by_split: Mapping[str, Sequence[LabeledText]], config: FineTuningConfig, output_directory: Path
) -> dict[str, Any]:
    """Fine-tunes a judge, tests it, and saves it.

    Args:
        texts_by_split: The result of `load_labeled_texts`.
        config: The base model and the hyperparameters.
        output_directory: The directory to create.

    Returns:
        The content of the judge's metadata file: `config`, the text counts, and the accuracies on the test texts.
    """
    if output_directory.exists():
        raise UserError(f"`output_directory`={output_directory} already exists; remove it, or choose another path")
    train_texts = texts_by_split["train"]
    test_texts = texts_by_split["test"]
    labels = _collect_labels(train_texts)
    with translate_write_errors(output_directory), create_atomically(output_directory) as temporary_directory:
        classifier = _initialize_classifier(labels, config)
        _fine_tune_classifier(classifier, train_texts, labels, config)
        metadata = {
            **config.to_json(),
            "train_texts": len(train_texts),
            "test_texts": len(test_texts),
            **_compute_accuracies(classifier, test_texts, labels),
        }
        classifier.model.save_pretrained(temporary_directory)
        classifier.tokenizer.save_pretrained(temporary_directory)
        (temporary_directory / JUDGE_METADATA_FILE).write_text(json.dumps(metadata, indent=1) + "\n")
    return metadata


def _read_tokenized_splits(config: DataConfig) -> dict[str, list[tuple[list[str], str | None]]]:
    """Returns the tokens and the original label of each text in each of `SPLITS`."""
    directory = Path(config.corpus_names[0])
    if len(config.corpus_names) == 1 and (directory / EMOTION_NAMES_FILE).exists():
        return {
            split: [(tokenize(text), label) for text, label in read_goemotions(directory, split)] for split in SPLITS
        }
    dialogues = read_splits(resolve_data_source(config), config).dialogues
    return {
        split: [(turn.tokens, turn.emotion) for dialogue in dialogues[split] for turn in dialogue.turns]
        for split in SPLITS
    }


def _collect_labels(examples: Sequence[LabeledText]) -> list[str]:
    return sorted({example.label for example in examples})


def _initialize_classifier(labels: Sequence[str], config: FineTuningConfig) -> PretrainedModel:
    """Seeds PyTorch, and returns the base model with a new classification layer for `labels`."""
    import_optional_dependency("torch").manual_seed(config.seed)
    return PretrainedModel(
        config.base,
        CLASSIFIER_AUTO_CLASS,
        allow_missing_weights=True,
        ignore_mismatched_sizes=True,
        id2label=dict(enumerate(labels)),
        label2id={label: label_id for label_id, label in enumerate(labels)},
    )


def _fine_tune_classifier(
    classifier: PretrainedModel, examples: Sequence[LabeledText], labels: Sequence[str], config: FineTuningConfig
) -> None:
    """Trains `classifier` in place, in mixed precision if the device supports bfloat16."""
    torch = import_optional_dependency("torch")
    transformers = import_optional_dependency("transformers")
    model = classifier.model
    device = classifier.device
    label_counts = collections.Counter(example.label for example in examples)
    class_weights = torch.tensor([label_counts[label] ** CLASS_WEIGHT_EXPONENT for label in labels], device=device)
    step_count = config.epochs * math.ceil(len(examples) / config.batch_size)
    log_interval = math.ceil(step_count / PROGRESS_LOG_COUNT)
    optimizer = torch.optim.AdamW(model.parameters(), config.learning_rate, fused=True)
    scheduler = transformers.get_linear_schedule_with_warmup(optimizer, round(WARMUP_FRACTION * step_count), step_count)
    has_bfloat16 = torch.cuda.is_bf16_supported() if device == "cuda" else cpu_has_bfloat16()

    model.train()
    for step, batch in enumerate(_iterate_batches(examples, config), start=1):
        with torch.autocast(device, torch.bfloat16, enabled=has_bfloat16):
            logits = model(**classifier.encode([example.text for example in batch])).logits
        label_ids = torch.tensor([labels.index(example.label) for example in batch], device=device)
        loss = torch.nn.functional.cross_entropy(logits.float(), label_ids, class_weights)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        if step % log_interval == 0:
            log.info("Step %s/%s: loss %.2f", f"{step:,}", f"{step_count:,}", loss.item())
    model.eval()


def _iterate_batches(examples: Sequence[LabeledText], config: FineTuningConfig) -> Iterator[list[LabeledText]]:
    """Yields the shuffled batches of all epochs. The texts of a batch have similar lengths, which minimizes padding."""
    rng = np.random.default_rng(config.seed)
    pool_size = BATCHES_PER_POOL * config.batch_size
    for _ in range(config.epochs):
        shuffled_examples = [examples[index] for index in rng.permutation(len(examples)).tolist()]
        pooled_examples = []
        for start in range(0, len(examples), pool_size):
            pool = shuffled_examples[start : start + pool_size]
            pooled_examples += sorted(pool, key=lambda example: len(example.text))
        for start in rng.permutation(range(0, len(examples), config.batch_size)):
            yield pooled_examples[start : start + config.batch_size]


def _compute_accuracies(
    classifier: PretrainedModel, examples: Sequence[LabeledText], labels: Sequence[str]
) -> dict[str, Any]:
    """Returns the accuracy on `examples`, the recall of each label, and the mean recall."""
    probabilities = classify_texts(classifier, [example.text for example in examples])
    predicted_labels = np.array(labels)[probabilities.argmax(axis=1)]
    expected_labels = np.array([example.label for example in examples])
    correct_mask = predicted_labels == expected_labels
    recalls = {label: float(correct_mask[expected_labels == label].mean()) for label in _collect_labels(examples)}
    return {
        "accuracy": float(correct_mask.mean()),
        "balanced_accuracy": float(np.mean(list(recalls.values()))),
        "recalls": recalls,
    }
