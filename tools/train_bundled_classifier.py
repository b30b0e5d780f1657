"""Trains the bundled emotion classifier on GoEmotions, and writes its weights into the package.

    python tools/train_bundled_classifier.py DATA_DIRECTORY

DATA_DIRECTORY holds emotions.txt, and train, dev and test as .tsv or .tsv.gz files, from
https://github.com/google-research/google-research/tree/master/goemotions/data (Demszky et al., 2020; CC BY 4.0).
The regularization strength is selected on dev. The metrics printed last are those of the saved weights on test.
"""

import argparse
import collections
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import classification_report, f1_score

from emojax.data.labeling.bundled_classifier import CLASSIFIER_WEIGHTS_PATH, extract_terms, load_bundled_classifier
from emojax.data.readers.goemotions import EMOTION_GROUPS, read_goemotions
from emojax.text.tokenizer import tokenize

MAX_TERM_COUNT = 12_000
MIN_DOCUMENT_FREQUENCY = 3
REGULARIZATION_STRENGTHS = (1.0, 0.5, 0.25, 0.125)
MAX_ITERATION_COUNT = 1000
FLOAT16_TOLERANCE = 2e-3
"""The largest change in a probability that saving the weights in float16 may cause."""


class LabeledSplit(NamedTuple):
    """The tokenized texts of one split, and their emotion labels."""

    texts: list[list[str]]
    labels: list[str]


def read_split(data_directory: Path, split_name: str) -> LabeledSplit:
    """Returns the split `split_name` of the GoEmotions files in `data_directory`."""
    examples = read_goemotions(data_directory, split_name)
    return LabeledSplit([tokenize(text, "spaces") for text, _ in examples], [label for _, label in examples])


def train_classifier(train: LabeledSplit, dev: LabeledSplit) -> tuple[TfidfVectorizer, LogisticRegression]:
    """Returns a vectorizer and a classifier fitted on `train`, with the regularization that is best on `dev`."""
    vectorizer = TfidfVectorizer(
        analyzer=extract_terms, min_df=MIN_DOCUMENT_FREQUENCY, max_features=MAX_TERM_COUNT, sublinear_tf=True
    )
    train_features = vectorizer.fit_transform(train.texts)
    dev_features = vectorizer.transform(dev.texts)
    # Each class's weight is the square root of the weight that would balance the classes.
    label_counts = collections.Counter(train.labels)
    mean_label_count = len(train.labels) / len(EMOTION_GROUPS)
    class_weights = {label: (mean_label_count / label_counts[label]) ** 0.5 for label in EMOTION_GROUPS}

    classifiers = []
    dev_scores = []
    for alpha in REGULARIZATION_STRENGTHS:
        classifier = LogisticRegression(alpha=alpha, class_weight=class_weights, max_iter=MAX_ITERATION_COUNT)
        classifiers.append(classifier.fit(train_features, train.labels))
        dev_scores.append(f1_score(dev.labels, classifier.predict(dev_features), average="macro"))
        print(f"alpha={alpha}: dev macro-F1 {dev_scores[-1]:.3f}")
    return vectorizer, classifiers[np.argmax(dev_scores)]


def save_weights(vectorizer: TfidfVectorizer, classifier: LogisticRegression) -> None:
    """Writes `vectorizer` and `classifier` to the file that `load_bundled_classifier` reads."""
    np.savez_compressed(
        CLASSIFIER_WEIGHTS_PATH,
        labels=classifier.classes_,
        terms=np.frombuffer("\n".join(vectorizer.get_feature_names_out()).encode(), np.uint8),
        idf=vectorizer.idf_.astype(np.float16),
        weights=classifier.coef_.T.astype(np.float16),
        bias=classifier.intercept_,
    )


def main() -> None:
    """Trains and saves the classifier, and evaluates the saved weights."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_directory", type=Path, help="the directory of the GoEmotions files")
    data_directory = parser.parse_args().data_directory
    train, dev, test = (read_split(data_directory, split_name) for split_name in ("train", "dev", "test"))
    vectorizer, classifier = train_classifier(train, dev)
    save_weights(vectorizer, classifier)

    saved_classifier = load_bundled_classifier()
    probabilities = saved_classifier.predict_probabilities(test.texts)
    expected_probabilities = classifier.predict_proba(vectorizer.transform(test.texts))
    np.testing.assert_allclose(probabilities, expected_probabilities, atol=FLOAT16_TOLERANCE)
    predicted_labels = np.array(saved_classifier.labels)[probabilities.argmax(axis=1)]
    print(classification_report(test.labels, predicted_labels, digits=3))


if __name__ == "__main__":
    main()
