"""The PyTorch baseline of the speed benchmarks, and the synthetic workload that it shares with emojax."""
