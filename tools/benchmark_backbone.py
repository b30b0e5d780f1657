"""Times ME-VRPG on a T5 backbone, in rounds that alternate with those of plain T5 in transformers on PyTorch.

Both have flan-t5-small's dimensions with random weights, and get the same token ids, batch size and precision. The
script needs torch and transformers, and no network. Each round of each library runs in a separate process.
"""

import argparse

from bench.backbone.worker import LIBRARIES, BackboneCase
from bench.cli import run_script
from bench.measurements import Measurements, compute_median_rate, format_summary
from bench.runner import run_benchmark
from benchmark import ALLOCATOR_ENVIRONMENT

DEFAULT_BATCH_SIZES = {"train": 16, "search": 1}


def parse_arguments() -> argparse.Namespace:
    """Returns the parsed command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=list(DEFAULT_BATCH_SIZES), help="the computation to time")
    parser.add_argument("--batch-size", type=int, help="the examples in a batch (default: 16 to train, 1 to search)")
    parser.add_argument("--batches", dest="batch_count", type=int, default=7, help="the batches timed in each round")
    parser.add_argument("--rounds", dest="round_count", type=int, default=3, help="the number of rounds")
    parser.add_argument(
        "--precision", choices=["float32", "bfloat16"], default="float32", help="the dtype of the multiplications"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="the device of both libraries")
    return parser.parse_args()


def main() -> None:
    """Times the job that the command line describes, and prints one line for each library."""
    arguments = parse_arguments()
    batch_size = arguments.batch_size or DEFAULT_BATCH_SIZES[arguments.job]
    environment = ALLOCATOR_ENVIRONMENT | {"JAX_PLATFORMS": arguments.device}
    rounds_by_library: dict[str, list[Measurements]] = {library: [] for library in LIBRARIES}
    for _ in range(arguments.round_count):
        for library, rounds in rounds_by_library.items():
            case = BackboneCase(
                library, arguments.job, batch_size, arguments.batch_count, arguments.precision, arguments.device
            )
            rounds.append(run_benchmark(case.build_command(), environment))

    for library, rounds in rounds_by_library.items():
        print(format_summary(library, arguments.job, rounds))
    ratio = compute_median_rate(rounds_by_library["emojax"]) / compute_median_rate(rounds_by_library["transformers"])
    print(f"emojax / transformers: {ratio:.2f}")


if __name__ == "__main__":
    run_script(main)
