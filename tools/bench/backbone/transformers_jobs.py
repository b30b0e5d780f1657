"""Plain T5 in transformers on PyTorch. Like emojax, it freezes the embeddings and the head, and applies no dropout."""

import torch
import transformers

from bench.backbone import workload
from bench.backbone.workload import TimedCall, TokenBatch

_IGNORED_LABEL = -100
_EXTRA_ENCODER_TOKENS = (1, 1)
"""The positions before and after a context that emojax's encoder fills with the emotion and the EOS token."""


def prepare_training(tokens: TokenBatch, precision: str, device: str) -> TimedCall:
    """Returns one step of fused Adam on `tokens` and `device`, with float32 weights and autocast to `precision`."""
    model = _build_model(device).train()
    model.get_input_embeddings().requires_grad_(False)
    model.get_output_embeddings().requires_grad_(False)
    trainable_params = [param for param in model.parameters() if param.requires_grad]
    optimizer = torch.optim.Adam(trainable_params, workload.LEARNING_RATE, fused=True)
    inputs = _build_inputs(tokens, device)
    reply = torch.tensor(tokens.reply, device=device).long()
    labels = reply.masked_fill(reply == 0, _IGNORED_LABEL)

    def run_step() -> None:
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16"):
            loss = model(**inputs, labels=labels, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trainable_params, workload.CLIP_NORM)
        optimizer.step()
        optimizer.zero_grad()
        assert loss.isfinite().item()

    return run_step


def prepare_search(tokens: TokenBatch, precision: str, device: str) -> TimedCall:
    """Returns one cached beam search for the contexts of `tokens` on `device`, with weights in `precision`."""
    model = _build_model(device).to(getattr(torch, precision)).eval()
    inputs = _build_inputs(tokens, device)
    length = workload.SEARCH_LENGTH

    @torch.inference_mode()
    def run_search() -> None:
        replies = model.generate(**inputs, num_beams=workload.BEAM_SIZE, min_new_tokens=length, max_new_tokens=length)
        assert replies.cpu().shape[1] == 1 + length

    return run_search


def _build_model(device: str) -> torch.nn.Module:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**workload.MODEL_CONFIG, dropout_rate=0.0, decoder_start_token_id=0)
    return transformers.AutoModelForSeq2SeqLM.from_config(config).to(device)


def _build_inputs(tokens: TokenBatch, device: str) -> dict[str, torch.Tensor]:
    context = torch.tensor(tokens.context, device=device).long()
    input_ids = torch.nn.functional.pad(context, _EXTRA_ENCODER_TOKENS, value=1)
    return {"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids)}
