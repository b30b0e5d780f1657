"""Groups and connected components of array elements."""

import numpy as np
from jaxtyping import Int

type Links = Int[np.ndarray, "2 L"]
"""Undirected edges, as the indices of their two elements."""


def link_equal_keys(indices: Int[np.ndarray, " M"], keys: Int[np.ndarray, " M"]) -> Links:
    """Returns links that connect all of `indices` whose `keys` are equal."""
    order = np.argsort(keys)
    equal_mask = keys[order[1:]] == keys[order[:-1]]
    return np.stack([indices[order[1:][equal_mask]], indices[order[:-1][equal_mask]]])


def count_equal_keys(keys: Int[np.ndarray, " M"], mask: np.ndarray | None = None) -> Int[np.ndarray, " M"]:
    """Returns, for each of `keys`, the number of elements with that key. If `mask` is given, only those in it count."""
    _, groups = np.unique(keys, return_inverse=True)
    return np.bincount(groups, mask).astype(int)[groups]


def count_distinct_values(
    keys: Int[np.ndarray, " M"], values: Int[np.ndarray, " M"], mask: np.ndarray | None = None
) -> Int[np.ndarray, " M"]:
    """Returns, for each of `keys`, the number of distinct `values` with that key.

    Args:
        keys: The group of each element.
        values: Non-negative 31-bit integers, such as indices.
        mask: The elements that count. Default: all.
    """
    _, groups = np.unique(keys, return_inverse=True)
    combinations = groups << 32 | values
    distinct_combinations = np.unique(combinations if mask is None else combinations[mask])
    return np.bincount(distinct_combinations >> 32, minlength=len(keys))[groups]


def merge_components(
    components: Int[np.ndarray, " N"], links: Links, max_size: int | None = None
) -> Int[np.ndarray, " N"]:
    """Merges the components that `links` connect.

    Args:
        components: The component of each element, as an integer below the number of elements.
        links: Pairs of elements.
        max_size: If a merged component would have more elements than this, all its parts stay separate. The result
            therefore does not depend on the order of `links`.

    Returns:
        The new component of each element, as an integer below the number of elements.
    """
    if not links.size:
        return components
    from scipy.sparse import coo_array, csgraph  # slow to import

    element_count = len(components)
    graph = coo_array((np.ones(links.shape[1], bool), tuple(components[links])), shape=(element_count, element_count))
    merged = csgraph.connected_components(graph, directed=False)[1][components].astype(int)
    if max_size is None:
        return merged
    oversized_mask = np.bincount(merged)[merged] > max_size
    return np.unique(np.where(oversized_mask, element_count + components, merged), return_inverse=True)[1]
