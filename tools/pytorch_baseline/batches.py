"""The padded batches of the PyTorch baseline, which are built before timing starts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pytorch_baseline.workload import (
    EMOTION_WORD_COUNT,
    FIRST_WORD_ID,
    VOCAB_SIZE,
    SyntheticDialogue,
    generate_dialogues,
)

PAD, UNK, BOS, EOS = range(FIRST_WORD_ID)
GENERIC_WORD_COUNT = VOCAB_SIZE - EMOTION_WORD_COUNT
"""The emotion words are the last of the vocabulary, so this is also the id of the first one."""
POOL_SIZE_FACTOR = 8
"""The ratio of the length-sorted pool's size to the number of dialogues that are batched."""


class Batch(NamedTuple):
    """Examples in extended ids, which number the unknown words of each context from VOCAB_SIZE."""

    context: Tensor  # [batch, context length]
    reply: Tensor  # [batch, reply length], ending with EOS
    emotion: Tensor  # [batch]
    token_indices: Tensor  # the positions in the flattened `reply` that are not padding
    generic_indices: Tensor  # the positions in `token_indices` of generic words
    emotional_indices: Tensor  # the positions in `token_indices` of emotion words


def build_batches(batch_size: int, batch_count: int, device: str) -> list[Batch]:
    """Returns `batch_count` batches of `batch_size` on `device`, evenly spaced in a pool sorted by context length."""
    pool = generate_dialogues(batch_size * batch_count * POOL_SIZE_FACTOR)
    pool.sort(key=lambda dialogue: sum(map(len, dialogue.turns)))
    batches = []
    for batch_index in range(batch_count):
        start = (POOL_SIZE_FACTOR * batch_index + POOL_SIZE_FACTOR // 2) * batch_size
        batch = _collate_dialogues(pool[start : start + batch_size])
        batches.append(Batch(*(tensor.to(device) for tensor in batch)))
    return batches


def _collate_dialogues(dialogues: Sequence[SyntheticDialogue]) -> Batch:
    contexts, replies = zip(*map(_encode_dialogue, dialogues), strict=True)
    reply = nn.utils.rnn.pad_sequence(list(replies), batch_first=True)
    target_ids = reply[reply != PAD]
    return Batch(
        context=nn.utils.rnn.pad_sequence(list(contexts), batch_first=True),
        reply=reply,
        emotion=torch.tensor([dialogue.emotion_index for dialogue in dialogues]),
        token_indices=_find_true_indices(reply != PAD),
        generic_indices=_find_true_indices(target_ids < GENERIC_WORD_COUNT),
        emotional_indices=_find_true_indices((target_ids >= GENERIC_WORD_COUNT) & (target_ids < VOCAB_SIZE)),
    )


def _encode_dialogue(dialogue: SyntheticDialogue) -> tuple[Tensor, Tensor]:
    """Returns the context and the reply in extended ids. An unknown reply word that cannot be copied becomes UNK."""
    context = np.concatenate(dialogue.turns)
    unknown_words = dict.fromkeys(context[context >= VOCAB_SIZE])
    extended_ids = {word_id: VOCAB_SIZE + index for index, word_id in enumerate(unknown_words)}
    context_ids = [extended_ids.get(word_id, word_id) for word_id in context]
    reply_ids = [word_id if word_id < VOCAB_SIZE else extended_ids.get(word_id, UNK) for word_id in dialogue.reply]
    return torch.tensor(context_ids), torch.tensor([*reply_ids, EOS])


def _find_true_indices(mask: Tensor) -> Tensor:
    return mask.flatten().nonzero()[:, 0]
