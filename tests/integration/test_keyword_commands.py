"""Keyword dictionaries and E-SCBA through the commands, on a corpus with two disjoint topics.

The stored run "keywords" was trained on this corpus. It resumes only while the corpus stays exactly the same.
"""

import json
import random
import shutil

import pytest

import emojax
from emojax.errors import UserError
from emojax.training.run_setup import train
from tests.support import toy
from tests.support.files import rewrite_csv
from tests.support.paths import STORED_RUNS

pytestmark = pytest.mark.slow

STORED_RUN = STORED_RUNS / "keywords"
TOPICS = [["tea", "cup", "kettle", "sugar"], ["dog", "leash", "bone", "puppy"]]
LEXICON = {"love": "like", "adore": "like", "hate": "anger", "puppy": "like", "unsaid": "fear"}
REPLY_TEMPLATES = ["Well, I do really {verb} the {noun}, you know.", "The {noun} is what I do {verb}, you know."]
SPLIT_SIZES = {"train": 600, "valid": 60, "test": 100}
CONTEXT = "So, do you know the dog?"


def generate_records(record_count, seed):
    """Yields context and response pairs, whose nouns all belong to one topic."""
    rng = random.Random(seed)
    for index in range(record_count):
        first_noun, second_noun, reply_noun = rng.choices(TOPICS[index % 2], k=3)
        (verb,) = rng.choices(["love", "adore", "hate", "see"], [4, 1, 3, 2])
        context = f"So, do you know the {first_noun}? Well, you do know what the {second_noun} is, n{seed}x{index}."
        yield {"context": [context], "response": rng.choice(REPLY_TEMPLATES).format(verb=verb, noun=reply_noun)}


@pytest.fixture(scope="module")
def data_settings(tmp_path_factory):
    """The settings `data` and `lexicon`."""
    data_directory = tmp_path_factory.mktemp("keywords")
    for seed, (split, record_count) in enumerate(SPLIT_SIZES.items()):
        toy.write_json_lines(data_directory / f"{split}.jsonl", generate_records(record_count, seed))
    lexicon_path = tmp_path_factory.mktemp("lexicon") / "words.csv"
    lexicon_path.write_text("word,emotion\n" + "".join(f"{word},{emotion}\n" for word, emotion in LEXICON.items()))
    return {"data": str(data_directory), "lexicon": str(lexicon_path)}


@pytest.fixture(scope="module")
def data_flags(data_settings):
    return [f"--{name}={value}" for name, value in data_settings.items()]


@pytest.fixture(scope="module")
def workdir(data_settings, tmp_path_factory):
    """A newly trained E-SCBA. It has the settings of the stored run, so that the two share compiled executables."""
    workdir = tmp_path_factory.mktemp("runs") / "e_scba"
    settings = json.loads((STORED_RUN / "settings.json").read_text()) | data_settings
    train(workdir, settings, stop_after=390)
    assert train(workdir, settings).is_finished  # resuming reads the saved dictionaries
    return workdir


def test_describe_reports_dictionaries_labels_and_usable_fraction(data_flags, run_command_in_process):
    output = run_command_in_process("describe", *data_flags, "--keywords", "--dictionary-topics=2", "--json")
    summary = json.loads(output)
    emotion_keywords = {emotion: set(words) for emotion, words in summary["emotion_keywords"].items()}
    assert emotion_keywords == {"anger": {"hate"}, "like": {"love", "adore", "puppy"}}
    topics = sorted(sorted(set(words) - {"really"}) for words in summary["topic_keywords"])
    assert topics == [["bone", "dog", "leash"], ["cup", "kettle", "sugar", "tea"]]

    topic_keywords = {word for words in summary["topic_keywords"] for word in words}
    records = generate_records(SPLIT_SIZES["train"], seed=0)
    reply_word_sets = [set(record["response"].lower().replace(",", "").split()) for record in records]
    usable_word_sets = [words for words in reply_word_sets if words & LEXICON.keys() and words & topic_keywords]
    assert summary["usable_share"] == pytest.approx(len(usable_word_sets) / SPLIT_SIZES["train"])
    # "hate" is rarer than "puppy", so it determines the label of a reply that contains both.
    assert summary["splits"]["train"]["emotions"]["anger"] == sum("hate" in words for words in usable_word_sets)


@pytest.fixture
def generate_flags(workdir, tmp_path):
    """The flags of `generate` for four lines that fix different controls."""
    line_controls = [
        {},
        {"emotion": "anger"},
        {"emotion_keyword": "Adore"},
        {"Topic Keyword": " kettle", "emotion": "like"},
    ]
    records = [{"context": [CONTEXT], **controls} for controls in line_controls]
    input_path = toy.write_json_lines(tmp_path / "in.jsonl", records)
    # With 16 searches, a batch has one request and shares its executable with `respond`.
    return [f"--workdir={workdir}", f"--input={input_path}", "--batch-size=16"]


def test_generate_reports_keywords_and_keeps_those_of_each_line(generate_flags, run_command_in_process):
    lines = toy.parse_json_lines(run_command_in_process("generate", *generate_flags))
    for line in lines:
        emotion_position = line["response"].index(line["emotion_keyword"])
        topic_position = line["response"].index(line["topic_keyword"])
        assert line["direction"] == ("forward" if topic_position < emotion_position else "backward")
        assert LEXICON[line["emotion_keyword"]] == line["emotion"]
        assert line["response"].endswith(", you know.")
    assert [line["emotion"] for line in lines[1:]] == ["anger", "like", "like"]
    assert lines[2]["emotion_keyword"] == "adore"
    assert lines[3]["topic_keyword"] == "kettle"


def test_generate_prefers_keyword_flags_to_controls_of_each_line(generate_flags, run_command_in_process):
    output = run_command_in_process("generate", *generate_flags, "--emotion-keyword=hate", "--topic-keyword=cup")
    assert {(line["emotion"], line["topic_keyword"]) for line in toy.parse_json_lines(output)} == {("anger", "cup")}


def test_evaluate_reports_segment_perplexity_and_direction_accuracy(workdir, run_command_in_process, tmp_path):
    workdir = shutil.copytree(workdir, tmp_path / "run")
    scores = json.loads(run_command_in_process("evaluate", f"--workdir={workdir}", "--ask=nothing", "--json"))
    assert scores["ppl"] is None
    assert scores["ppl_elbo"] is None
    assert "left to right" in scores["not_measured"]["ppl"]
    assert 1 < scores["ppl_parts"] < 3
    assert scores["direction_accuracy"] > 0.9
    assert scores["direction_unmarked"] > 0.9
    assert 0.5 <= scores["direction_majority"] < 0.7
    assert "PPL" not in run_command_in_process("compare", workdir)


@pytest.mark.parametrize("style", ["paper", "best"])
def test_stored_run_replies_with_fixed_keywords(style):
    reply = emojax.load(STORED_RUN).respond(CONTEXT, emotion_keyword="hate", topic_keyword="bone", style=style)
    assert reply.text in [template.format(verb="hate", noun="bone") for template in REPLY_TEMPLATES]


def test_train_resumes_stored_run(data_settings, tmp_path):
    workdir = shutil.copytree(STORED_RUN, tmp_path / "run")
    train(workdir, data_settings | {"steps": 402})
    assert (workdir / "checkpoints" / "402").is_dir()


def test_rate_aggregates_filled_sheets_into_table_1(workdir, run_command_in_process, tmp_path):
    study_directory = tmp_path / "study"
    study_flag = f"--study={study_directory}"
    run_command_in_process("rate", workdir, study_flag, "--paper=e_scba", "--contexts=10", "--sheets=csv")
    sheet_paths = sorted((study_directory / "sheets").glob("*.csv"))
    assert [path.stem for path in sheet_paths] == ["replies-1", "replies-2", "replies-3", "replies-4"]

    def fill_sheet(path, logic_rating):
        # The ratings are consistency, logic and emotion. Column 2 is the target emotion.
        rewrite_csv(path, lambda rows: ([*row, 2, logic_rating, int(row[2] == "like")] for row in rows))

    for rater_index, path in enumerate(sheet_paths):
        fill_sheet(path, logic_rating=rater_index % 2)
    table = run_command_in_process("rate", study_flag)
    assert "| e_scba | 2.000 | 0.500 | 0.000 | 2.000 | 0.500 | 1.000 | 2.000 | 0.500 | 0.500 |" in table
    assert table.startswith("Table 1")

    rewrite_csv(sheet_paths[0], lambda rows: ([*row[:-1], 2] for row in rows))
    with pytest.raises(UserError, match="emotion must be 1 or 0, not '2'"):
        run_command_in_process("rate", study_flag)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            ["--lexicon=rare.csv", "--dictionary-topics=1", "--dictionary-words=1"],
            "training requires 50; .*--dictionary-words",
        ),
        (["--lexicon=unlabeled.txt"], "names no emotions"),
        (["--tokenizer=sentencepiece"], "whole words"),
        (["--no-keywords"], "cannot be switched"),
    ],
)
def test_train_rejects_settings_that_give_no_usable_keywords(
    data_flags, run_command_in_process, tmp_path, monkeypatch, flags, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rare.csv").write_text("word,emotion\nadore,like\n")
    (tmp_path / "unlabeled.txt").write_text("love\nhate\n")
    with pytest.raises(UserError, match=message):
        run_command_in_process("train", "--model=e_scba", "--workdir=run", *data_flags, *flags)
