"""Fits the weights by which the `best` style ranks replies, to blind grades of candidates for validation contexts.

The steps are sheets, record and fit. experiments/best_style.md gives the commands.
"""

import argparse
import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from grading.contexts import read_items
from grading.grades import CRITERIA, read_grades
from grading.sheets import GRADES_DIRECTORY, StudyKey, build_sheets, read_key, write_study
from jaxtyping import Float, Int

import emojax
from emojax.evaluation.judges.models import Judge
from emojax.evaluation.scorer import ResourceConfig, Scorer
from emojax.inference.generation_config import GenerationConfig
from emojax.inference.reply_generator import Candidate, ReplyGenerator
from emojax.inference.reranking import FEATURE_WEIGHTS
from emojax.text.tokenizer import tokenize

RESULTS_DIRECTORY = Path(__file__).parent / "results"
FEATURES_FILE = "features.json"
CANDIDATES_PER_CONTEXT = 10
FOLD_COUNT = 10


class GradeTable(NamedTuple):
    """The data of one set of weights.

    Attributes:
        path: The CSV file of the candidates' features and grades.
        points: The points that a reply gets for each grade. The weights are fitted to predict their sum.
    """

    path: Path
    points: dict[str, float]


LSTM_TABLE = GradeTable(
    RESULTS_DIRECTORY / "reranker_grades.csv",
    {"grammatical": 1.0, "sensible": 2.0, "specific": 4.0, "emotion_correct": 1.0},
)
# Far fewer of a backbone's candidates have the requested emotion, so the ranking must supply it.
BACKBONE_TABLE = GradeTable(
    RESULTS_DIRECTORY / "reranker_grades_backbone.csv", LSTM_TABLE.points | {"emotion_correct": 6.0}
)


def sample_candidates(candidates: Sequence[Candidate], rng: np.random.RandomState) -> list[Candidate]:
    """Returns the beam search's reply and others at random, with distinct texts, regardless of their present rank."""
    unranked = sorted(candidates, key=lambda candidate: candidate.hypothesis_index)
    shuffled = [unranked[index] for index in rng.permutation(len(unranked))]
    candidates_by_text = dict[str, Candidate]()
    for candidate in sorted(shuffled, key=lambda candidate: candidate.hypothesis_index != 0):
        if not candidate.reply.cut_off:
            candidates_by_text.setdefault(candidate.reply.text, candidate)
    return list(candidates_by_text.values())[:CANDIDATES_PER_CONTEXT]


def write_sheets(arguments: argparse.Namespace) -> None:
    """Writes blind sheets of a run's candidates, and their features."""
    items = read_items(arguments.contexts)
    responder = emojax.load(arguments.workdir)
    requests = [responder.request(item.context, item.emotion) for item in items]
    config = GenerationConfig().apply_style_defaults()
    rng = np.random.RandomState(0)
    samples = [
        sample_candidates(list(candidates), rng)
        for candidates in ReplyGenerator(responder.model).generate_candidates(requests, config)
    ]
    # Each rank is one system of the study. A short sample repeats its replies, which the sheets show only once.
    replies_by_rank = {
        str(rank): [sample[rank % len(sample)].reply.text for sample in samples]
        for rank in range(CANDIDATES_PER_CONTEXT)
    }
    write_study(*build_sheets(items, replies_by_rank, arguments.parts, seed=0), arguments.study)
    features = [
        [candidate.features | {"is_beam_reply": float(candidate.hypothesis_index == 0)} for candidate in sample]
        for sample in samples
    ]
    (arguments.study / FEATURES_FILE).write_text(json.dumps(features))


def judge_replies(key: StudyKey, judge: Judge) -> list[str]:
    """Returns the emotion that `judge` finds in each reply of `key`, among those that the study requests."""
    emotions = sorted(set(key.emotions))
    probabilities = judge.predict_probabilities([tokenize(text) for text in key.reply_texts])
    label_indices = [judge.labels.index(emotion) for emotion in emotions]
    return [emotions[index] for index in probabilities[:, label_indices].argmax(axis=1)]


def record_grades(arguments: argparse.Namespace) -> None:
    """Writes the features and grades of all studies to a table, without any text."""
    judge = Scorer(ResourceConfig(judge=arguments.judge)).judge
    rows = []
    for study in arguments.studies:
        key = read_key(study)
        grades = read_grades(study / GRADES_DIRECTORY, len(key.reply_texts))
        judged_emotions = judge_replies(key, judge)
        for item_index, sample in enumerate(json.loads((study / FEATURES_FILE).read_text())):
            for rank, features in enumerate(sample):
                reply_index = key.reply_ids[str(rank)][item_index] - 1
                row = {"study": study.name, "context": item_index}
                row |= {name: round(value, 3) for name, value in features.items()}
                row |= dict(zip(CRITERIA, map(int, grades[reply_index]), strict=True))
                rows.append(row | {"emotion_correct": int(judged_emotions[reply_index] == key.emotions[item_index])})
    with arguments.grade_table.path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def fit_weights(
    features: Float[np.ndarray, "N F"], utilities: Float[np.ndarray, " N"], context_ids: Int[np.ndarray, " N"]
) -> Float[np.ndarray, " F"]:
    """Returns the least-squares weights with which `features` predict how `utilities` differ within each context."""
    centered_features = features.copy()
    for context_id in np.unique(context_ids):
        centered_features[context_ids == context_id] -= features[context_ids == context_id].mean(0)
    return np.linalg.lstsq(centered_features, utilities)[0]


def select_best_rows(scores: Float[np.ndarray, " N"], context_ids: Int[np.ndarray, " N"]) -> Int[np.ndarray, " _"]:
    """Returns the index of the highest of `scores` in each context."""
    order = np.argsort(-scores, kind="stable")
    return order[np.unique(context_ids[order], return_index=True)[1]]


def read_recorded_grades(
    grade_table: GradeTable,
) -> tuple[np.ndarray, Float[np.ndarray, "N F"], Float[np.ndarray, " N"], np.ndarray]:
    """Returns the rows of `grade_table`, and their features, utilities and context ids."""
    table = np.genfromtxt(grade_table.path, delimiter=",", names=True, dtype=None, encoding="utf-8")
    features = np.stack([table[name] for name in FEATURE_WEIGHTS], axis=1).astype(float)
    utilities = np.sum([weight * table[name] for name, weight in grade_table.points.items()], axis=0)
    return table, features, utilities, np.unique(table[["study", "context"]], return_inverse=True)[1]


def print_fit(arguments: argparse.Namespace) -> None:
    """Prints the fitted weights, and the cross-validated grades of the replies that they select."""
    table, features, utilities, context_ids = read_recorded_grades(arguments.grade_table)
    weights = fit_weights(features, utilities, context_ids)
    print(json.dumps(dict(zip(FEATURE_WEIGHTS, weights.round(3).tolist(), strict=True)), indent=1))

    scores = np.zeros(len(table))
    for fold in range(FOLD_COUNT):
        held_out = context_ids % FOLD_COUNT == fold
        fold_weights = fit_weights(features[~held_out], utilities[~held_out], context_ids[~held_out])
        scores[held_out] = features[held_out] @ fold_weights
    for title, selection_scores in {"beam search": table["is_beam_reply"], "reranked": scores}.items():
        selected = table[select_best_rows(selection_scores, context_ids)]
        for study in np.unique(table["study"]):
            study_rows = selected[selected["study"] == study]
            means = [f"{name} {study_rows[name].mean():.2f}" for name in arguments.grade_table.points]
            print(study, title, *means, sep=", ")


def main() -> None:
    """Runs the step that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--backbone",
        dest="grade_table",
        action="store_const",
        const=BACKBONE_TABLE,
        default=LSTM_TABLE,
        help="record or fit the grades of a pretrained backbone, and not those of LSTMs",
    )
    steps = parser.add_subparsers(required=True)
    sheets = steps.add_parser("sheets", help=write_sheets.__doc__)
    sheets.add_argument("--workdir", required=True, help="the run directory")
    sheets.add_argument("--contexts", type=Path, required=True, help="validation contexts, from reply_quality.py")
    sheets.add_argument("--study", type=Path, required=True, help="the directory to create")
    sheets.add_argument("--parts", type=int, default=1, help="the number of sheets")
    sheets.set_defaults(run_step=write_sheets)
    record = steps.add_parser("record", help=record_grades.__doc__)
    record.add_argument("studies", type=Path, nargs="+", help="outputs of the sheets step, with the grades added")
    record.add_argument("--judge", required=True, help="an output of python -m emojax.judge")
    record.set_defaults(run_step=record_grades)
    steps.add_parser("fit", help=print_fit.__doc__).set_defaults(run_step=print_fit)
    arguments = parser.parse_args()
    arguments.run_step(arguments)


if __name__ == "__main__":
    main()
