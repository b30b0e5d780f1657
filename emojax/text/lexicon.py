"""Emotion lexicons: the words of the emotional mode, read from files or induced from labeled replies."""

import importlib.resources
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import regex

from emojax.errors import UserError
from emojax.io.input_files import InputFile, is_documentation_file, list_input_files
from emojax.io.table_reader import Table, is_workbook, read_first_row, read_tables
from emojax.text.tokenizer import normalize_label, normalize_token

Lexicon = Mapping[str, frozenset[str]]
"""The emotions of each normalized word. The set is empty if the source names no emotion for the word."""

INDUCED = "induced"
"""The value of the `lexicon` setting that selects `induce_lexicon`."""
NO_EMOTION = ("other", "neutral", "none", "no emotion")
"""The labels that denote the absence of an emotion."""
MIN_VALENCE = 1.5
"""VADER rates words from -4 to 4. Words below this magnitude are mostly neutral in use, such as "no" and "well"."""
WORDS_PER_EMOTION = 200
"""The maximum number of induced words for one emotion."""
MIN_LIFT = 3
"""The minimum ratio of an induced word's rate in one emotion's replies to its rate in all other replies."""
MIN_Z_SCORE = 3
"""The minimum ratio of an induced word's log lift to the standard error of that log lift."""

_SMOOTHING_COUNT = 0.5
"""The pseudocount that keeps the lift finite for a word that occurs with only one emotion."""
_POLARITIES = frozenset({"positive", "negative"})

_WORD_COLUMNS = ("word", "words", "term", "词语")
_DUTIR_EMOTION_COLUMN = "情感分类"
_EMOTION_COLUMNS = ("emotion", "label", "category", _DUTIR_EMOTION_COLUMN)
_ASSOCIATION_COLUMNS = ("association", "associationflag", "flag", "score", "intensity")

_DUTIR_CODES_BY_EMOTION = {
    "happy": ("pa", "pe"),
    "like": ("pd", "ph", "pg", "pb", "pk"),
    "anger": ("na",),
    "sad": ("nb", "nj", "nh", "pf"),
    "fear": ("ni", "nc", "ng"),
    "disgust": ("ne", "nd", "nn", "nk", "nl"),
    "surprise": ("pc",),
}
"""The category codes of DUTIR, the Chinese emotion ontology of Dalian University of Technology."""
_DUTIR_EMOTIONS = {code: emotion for emotion, codes in _DUTIR_CODES_BY_EMOTION.items() for code in codes}

_NUMBER = regex.compile(r"[-+]?[\d.,]+")
_ZERO = regex.compile(r"[0.,]+")
_CELL_SEPARATOR = regex.compile(r"\t|(?<=[\w\"])[,;]")
_COMMENT_PREFIXES = (";", "# ")


class _LexiconEntry(NamedTuple):
    """One row of a lexicon file. A cell that the row lacks is empty."""

    word: str
    emotion: str = ""  # a label, or a number in a lexicon of valence scores
    association: str = ""  # 0 if the word does not express the emotion


def list_lexicon_files(lexicon: str | None, is_legacy_detection: bool = False) -> list[InputFile]:
    """Returns the files that the `lexicon` setting names. The default lexicon (None) and `INDUCED` have none."""
    if lexicon is None or lexicon == INDUCED:
        return []
    input_files = list_input_files(Path(lexicon), is_legacy_detection=is_legacy_detection)
    return [input_file for input_file in input_files if not is_documentation_file(input_file)]


def read_lexicon(path: str | None, is_legacy_detection: bool = False) -> Lexicon:
    """Reads a lexicon from word lists, or from tables of words and emotions.

    Args:
        path: A file, a directory or an archive. If None, the words are those with a strong valence in VADER.
        is_legacy_detection: Whether to detect encodings as reader version 1 does.

    Returns:
        The lexicon. It has the labels "positive" and "negative" only if the files name no more specific emotion.
    """
    if path is None:
        return _read_vader_lexicon()
    emotions_by_word = defaultdict[str, set[str]](set)
    for input_file in list_lexicon_files(path, is_legacy_detection):
        for word, emotion, association in _read_entries(input_file):
            # The NRC lexicon lists every pair of a word and an emotion, most of them with an association of 0.
            if not word or (emotion and _ZERO.fullmatch(association)):
                continue
            word_emotions = emotions_by_word[normalize_token(word)]  # adds the word even if it has no label
            label = "" if _NUMBER.fullmatch(emotion) else normalize_label(emotion)
            if label:
                word_emotions.add(label)

    has_specific_emotions = any(emotions - _POLARITIES for emotions in emotions_by_word.values())
    ignored_labels = _POLARITIES if has_specific_emotions else frozenset()
    return {word: frozenset(emotions - ignored_labels) for word, emotions in emotions_by_word.items()}


def induce_lexicon(replies: Iterable[tuple[Sequence[str], str]]) -> Lexicon:
    """Builds a lexicon of the words that are characteristic of each emotion's replies.

    Args:
        replies: The tokens and the emotion label of each reply.

    Returns:
        A lexicon with up to `WORDS_PER_EMOTION` words for each label outside `NO_EMOTION`. They are the words with the
        highest z-scores among those that reach `MIN_LIFT` and `MIN_Z_SCORE`.
    """
    word_counts_by_emotion = defaultdict[str, Counter[str]](Counter)  # a word counts once per reply
    reply_counts = Counter[str]()
    for tokens, emotion in replies:
        words = {normalize_token(token) for token in tokens if any(map(str.isalpha, token))}
        word_counts_by_emotion[emotion].update(words)
        reply_counts[emotion] += 1
    total_word_counts = sum(word_counts_by_emotion.values(), Counter[str]())

    emotions_by_word = defaultdict[str, set[str]](set)
    for emotion, word_counts in word_counts_by_emotion.items():
        if emotion in NO_EMOTION:
            continue
        ranked_words = _rank_characteristic_words(
            word_counts, reply_counts[emotion], total_word_counts, reply_counts.total()
        )
        for word in ranked_words[:WORDS_PER_EMOTION]:
            emotions_by_word[word].add(emotion)
    return {word: frozenset(emotions) for word, emotions in emotions_by_word.items()}


def _rank_characteristic_words(
    word_counts: Counter[str], reply_count: int, total_word_counts: Counter[str], total_reply_count: int
) -> list[str]:
    """Returns one emotion's words that reach both thresholds, by descending z-score. The totals cover all emotions."""
    other_reply_count = total_reply_count - reply_count + _SMOOTHING_COUNT
    z_scores = {}
    for word, word_count in word_counts.items():
        other_word_count = total_word_counts[word] - word_count + _SMOOTHING_COUNT
        log_lift = math.log(word_count / reply_count / (other_word_count / other_reply_count))
        z_score = log_lift / math.sqrt(1 / word_count + 1 / other_word_count)
        if log_lift >= math.log(MIN_LIFT) and z_score >= MIN_Z_SCORE:
            z_scores[word] = z_score
    return sorted(z_scores, key=lambda word: (-z_scores[word], word))


def _read_vader_lexicon() -> Lexicon:
    text = (importlib.resources.files("vaderSentiment") / "vader_lexicon.txt").read_text(encoding="utf-8")
    rows = (line.split("\t") for line in text.splitlines())
    return {normalize_token(word): frozenset() for word, valence, *_ in rows if abs(float(valence)) >= MIN_VALENCE}


def _read_entries(input_file: InputFile) -> Iterator[_LexiconEntry]:
    """Yields the entries of the tables in `input_file` or, if it is a text file without a header, of its lines."""
    has_table = False
    for table in read_tables(input_file, lambda column_names: _is_header(column_names, input_file)):
        has_table = True
        yield from _read_table_entries(table)
    if has_table:
        return
    if is_workbook(input_file):
        raise UserError(f"{input_file} has no column named word; its first row is: {read_first_row(input_file)}")
    for _, line in input_file.read_numbered_lines():
        if not line.startswith(_COMMENT_PREFIXES):
            cells = [cell.strip().strip('"') for cell in _CELL_SEPARATOR.split(line)]
            yield _LexiconEntry(*cells[: len(_LexiconEntry._fields)])


def _read_table_entries(table: Table) -> Iterator[_LexiconEntry]:
    column_indices = [
        _find_column(table.header, aliases) for aliases in (_WORD_COLUMNS, _EMOTION_COLUMNS, _ASSOCIATION_COLUMNS)
    ]
    emotions_by_code = _DUTIR_EMOTIONS if _DUTIR_EMOTION_COLUMN in table.header else {}
    for _, cells in table.rows:
        word, emotion, association = ("" if index is None else cells[index] for index in column_indices)
        yield _LexiconEntry(word, emotions_by_code.get(emotion.lower(), emotion), association)


def _find_column(header: Sequence[str], aliases: Sequence[str]) -> int | None:
    """Returns the column index of the first of `aliases` that is in `header`."""
    return next((header.index(alias) for alias in aliases if alias in header), None)


def _is_header(column_names: Sequence[str], input_file: InputFile) -> bool:
    has_word_column = any(name in _WORD_COLUMNS for name in column_names)
    has_emotion_column = any(name in _EMOTION_COLUMNS for name in column_names)
    # In a text file, a line that says only "word" may be an entry of a word list.
    return has_word_column and (has_emotion_column or is_workbook(input_file))
