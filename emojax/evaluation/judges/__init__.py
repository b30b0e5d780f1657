"""The pretrained models that score replies. This is the only package that uses PyTorch."""
