"""Times the PyTorch baseline, with random weights, and prints its measurements as one line of JSON.

    python tools/benchmark_baseline.py train  [--bf16] [--batch 30] [--steps 8] [--device cpu]
    python tools/benchmark_baseline.py decode [--bf16] [--batch 30] [--steps 2] [--device cpu]

Training uses fused Adam, and its `rate` is reply tokens per second, counting EOS and not padding. Decoding runs 5 beams
for exactly 30 steps, and its `rate` is replies per second. The script needs torch and NumPy, and not emojax.
"""

import argparse
import json
import resource
import time
from collections.abc import Sequence

import torch
from pytorch_baseline.batches import Batch, build_batches
from pytorch_baseline.model import BEAM_SIZE, SEARCH_LENGTH, BaselineModel
from pytorch_baseline.workload import EMOTION_WORD_COUNT, VOCAB_SIZE
from torch import Tensor, nn

LEARNING_RATE = 2e-4


def parse_arguments() -> argparse.Namespace:
    """Returns the parsed command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["train", "decode"], help="the computation to time")
    parser.add_argument("--bf16", action="store_true", help="use bfloat16 autocast")
    parser.add_argument("--batch", dest="batch_size", type=int, default=30, help="the number of examples in a batch")
    parser.add_argument("--steps", dest="batch_count", type=int, default=8, help="the number of distinct batches")
    parser.add_argument("--device", default="cpu", help="the torch device: cpu or cuda")
    parser.add_argument(
        "--compile",
        action="store_true",
        help="apply torch.compile to the attention, the sampling, the loss and the search's distribution",
    )
    parser.add_argument("--graphs", action="store_true", help="replay each batch's entire step as a CUDA graph")
    parser.add_argument("--passes", dest="pass_count", type=int, default=1, help="timed passes over the batches")
    parser.add_argument("--wait", action="store_true", help="print 'ready' after the warm-up, and wait for a line")
    return parser.parse_args()


class StepRunner:
    """Runs the training step or the search that the flags describe, eagerly or from captured CUDA graphs."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._is_training = arguments.job == "train"
        self._model = BaselineModel().to(arguments.device)
        assert (VOCAB_SIZE, EMOTION_WORD_COUNT, len(self._model.word_embedding.weight)) == (40_000, 4_289, 40_000)
        self._optimizer = torch.optim.Adam(
            self._model.parameters(), LEARNING_RATE, fused=True, capturable=arguments.graphs
        )
        # Each captured graph and its output, by the `id` of its batch.
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor | None]] = {}

        if arguments.compile:
            # By default, only the axes that change between batches become dynamic.
            for name in BaselineModel.COMPILABLE_METHODS:
                setattr(self._model, name, torch.compile(getattr(self._model, name)))
        if not self._is_training:
            self._model.eval()
        if not self._is_training and arguments.bf16:
            for layer in self._model.modules():
                if isinstance(layer, nn.Linear):
                    layer.bfloat16()  # autocast would cast the weights in every call

    def warm_up(self, batches: Sequence[Batch]) -> None:
        """Runs the steps that compile or capture anything for `batches`."""
        is_eager_cpu = self._arguments.device == "cpu" and not self._arguments.compile
        # Capturing a graph requires a warm-up on a side stream.
        with torch.cuda.stream(torch.cuda.Stream() if self._arguments.graphs else None):
            for batch in batches[-1:] if is_eager_cpu else batches:
                self.run_step(batch)
        if self._arguments.graphs:
            self._capture_graphs(batches)
            for batch in batches:
                self.run_step(batch)

    def run_step(self, batch: Batch) -> float:
        """Processes `batch`, and returns the number of reply tokens trained on, or of replies generated."""
        if id(batch) in self._graphs:
            graph, sequences = self._graphs[id(batch)]
            graph.replay()
        else:
            sequences = self._compute_step(batch)
        if sequences is None:
            return len(batch.token_indices)
        assert sequences.shape[1] == 1 + SEARCH_LENGTH
        return len(sequences.cpu()) / BEAM_SIZE

    def _compute_step(self, batch: Batch) -> Tensor | None:
        """Returns the beams' token ids, or updates the weights and returns None."""
        with torch.autocast(self._arguments.device, torch.bfloat16, enabled=self._arguments.bf16):
            if not self._is_training:
                return self._model.beam_search(batch)
            loss = self._model.compute_loss(batch)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return None

    def _capture_graphs(self, batches: Sequence[Batch]) -> None:
        torch.cuda.synchronize()
        memory_pool = torch.cuda.graph_pool_handle()
        for batch in batches:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=memory_pool):
                self._graphs[id(batch)] = (graph, self._compute_step(batch))


def read_synchronized_clock(device: str) -> float:
    """Waits for the kernels that are queued on `device`, and returns `time.perf_counter()`."""
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def main() -> None:
    """Times the job that the command line describes."""
    arguments = parse_arguments()
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = True
    runner = StepRunner(arguments)
    batches = build_batches(arguments.batch_size, arguments.batch_count, arguments.device)

    start_time = read_synchronized_clock(arguments.device)
    runner.warm_up(batches)
    warm_up_seconds = read_synchronized_clock(arguments.device) - start_time
    if arguments.wait:
        input("ready\n")

    start_time = read_synchronized_clock(arguments.device)
    item_count = sum(runner.run_step(batch) for batch in batches * arguments.pass_count)
    seconds = read_synchronized_clock(arguments.device) - start_time

    measurements = {
        "rate": round(item_count / seconds, 2),
        "peak_host_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "compile": warm_up_seconds,
    }
    if arguments.device == "cuda":
        measurements["peak_device_mib"] = torch.cuda.max_memory_allocated() // 2**20
    print(json.dumps(measurements), flush=True)


if __name__ == "__main__":
    main()
