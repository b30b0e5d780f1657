"""The part of a corpus summary that shows what each of several corpora contributes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from emojax.data.corpus_splits import CorpusSplits
from emojax.data.examples import EncodedSplit


def summarize_corpora(splits: CorpusSplits, train: EncodedSplit) -> dict[str, Any]:
    """Returns the summary's key `corpora`, or no key for a single corpus.

    Args:
        splits: The merged dialogues.
        train: The examples of their training split.
    """
    dialogues = splits.dialogues["train"]
    corpora = {}
    for name, dialogue_mask in dialogues.compute_corpus_masks().items():
        emotion_ids = train.examples.emotion[dialogue_mask[train.examples.dialogue_index]]
        emotion_counts = sorted(Counter(emotion_ids.tolist()).items())
        corpora[name] = {
            "reply_role": splits.corpus_reply_roles[name],
            "train_examples": len(emotion_ids),
            "train_emotions": {train.emotions[emotion_id]: count for emotion_id, count in emotion_counts},
        }
    return {"corpora": corpora} if corpora else {}


def format_corpus_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    """Yields whose turns are the replies of `summary`, for each of its corpora, and how their own labels differ."""
    corpora = summary.get("corpora")
    if not corpora:
        yield f"Replies: the turns of {summary['reply_role'] or 'every speaker'}"
        return
    for name, corpus in corpora.items():
        speaker = corpus["reply_role"] or "every speaker"
        yield f"Replies in {name}: the turns of {speaker}; {corpus['train_examples']:,} training examples"

    label_sets = {frozenset(corpus["train_emotions"]) for corpus in corpora.values()}
    if summary["labelled_by"] == "data" and len(label_sets) > 1:
        labels = "; ".join(
            f"{name} has {', '.join(corpus['train_emotions']) or 'none'}" for name, corpus in corpora.items()
        )
        yield (
            f"Warning: the corpora have different labels, and each name is a separate emotion ({labels})."
            " Merge synonyms with `label_map`, or relabel all corpora with `labels`=model"
        )
