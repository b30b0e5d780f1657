"""Trains the paper's network on real dialogue three ways, and writes the perplexities to large_vocabulary.md.

    python experiments/large_vocabulary.py [--runs DIR]

Finished runs in DIR are used as they are.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from default_run import emojax

from emojax.data.config import DataConfig
from emojax.data.corpus_cache import load_corpus
from emojax.runs.run_directory import RunDirectory

FLAGS = [
    "--preset=paper",
    "--steps=800",
    "--batch-size=48",
    "--max-context-length=64",
    "--buckets=3",
    "--valid-every=800",
]
ROWS = {
    "Sampled, bfloat16": ["--precision=bfloat16", "--sampled-softmax=2048"],
    "Exact, bfloat16": ["--precision=bfloat16"],
    "Exact, float32": ["--precision=float32"],
}
ABOUT = """# Precision and sampled softmax on a large vocabulary

Written by `python experiments/large_vocabulary.py`: ChitChat with {words:,} words, one seed, and
`{flags}`.
Its replies are shorter than the paper's, so this batch size and context length give an update about as many context and
reply tokens as the paper's has. Perplexity is `ppl_marks` from one sample, exact and in float32, on {examples:,}
validation examples. The unigram model is of the training replies, with add-one smoothing.
Times are for two CPU cores, without compiling.

| | Perplexity | Seconds of updates |
| --- | --- | --- |
"""


def unigram_perplexity(run: RunDirectory) -> float:
    corpus, size = load_corpus(run.settings.extract_config(DataConfig)), len(run.vocabulary)
    train, valid = (
        x.build_batch(np.arange(len(x)), x.compute_max_shape(), size).reply for x in (corpus.train, corpus.valid)
    )
    counts = 1 + np.bincount(train[train > 0], minlength=size)[:size]
    valid = np.where(valid < size, valid, 1)[valid > 0]  # what could only be copied is the unknown mark
    return float(np.exp(-np.log(counts / counts.sum())[valid].mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    runs, table = parser.parse_args().runs, []
    for name, flags in ROWS.items():
        workdir = runs / name.lower().replace(", ", "_")
        emojax("train", *FLAGS, *flags, f"--workdir={workdir}")
        scoring = ["--split=valid", "--samples=1", "--replies=1", "--json"]
        scores = json.loads(emojax("evaluate", f"--workdir={workdir}", *scoring))
        lines = [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]
        seconds = np.diff([0, *(x["tokens"] for x in lines)]) @ [1 / x["tokens_per_second"] for x in lines]
        times = f"{seconds:.0f}" if "bfloat16" in name else "see the benchmarks"
        table.append(f"| {name} | {scores['ppl_marks']:.1f} | {times} |\n")
        print(table[-1], end="", flush=True)
    table.append(f"| Unigrams | {unigram_perplexity(RunDirectory.read(workdir)):.1f} | |\n")
    page = ABOUT.format(**scores["signature"], flags=" ".join(FLAGS)) + "".join(table)
    Path(__file__).with_suffix(".md").write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
