"""Array types, size arithmetic, and the legend of axis names that annotations use throughout the package.

B       batch size                       K       beam width: the hypotheses of one example
M       context length                   C       candidate tokens of one hypothesis
T       reply length, or time steps      P       length of a forced prefix or of a search's history
V       vocabulary size                  L       length of a token list, such as a keyword dictionary
E       number of emotions               N       number of rows or items of any other type
D       encoder memory dimension         H       hidden size of a recurrent state
A       attention dimension              Z       latent dimension
I, O    input and output dimensions      G       groups of a batched matrix multiplication
V2, I2  V and I after padding            X       blocks of 128 tokens in V2

As in jaxtyping, `*N` is any number of axes, `#K` may also have size 1, and `_` is an axis of any size.
"""

from typing import Any

from jaxtyping import Array

PyTree = Any
"""Any pytree of arrays."""

MASKED_LOGIT = -1e9
"""The logit or log-probability of a masked entry. It is finite, so that sums and gradients stay finite."""


def ceil_divide[Integer: (int, Array)](dividend: Integer, divisor: int) -> Integer:
    """Returns `dividend / divisor`, rounded up."""
    return -(-dividend // divisor)


def round_up(size: int, multiple: int) -> int:
    """Returns the smallest multiple of `multiple` that is at least `size`."""
    return ceil_divide(size, multiple) * multiple
