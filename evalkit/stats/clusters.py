"""Group weighted bags of words by how alike they are. The same bags give the same groups, in any order."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

MOST_LINKED = 1500  # linking takes time by the square, so further bags join the nearest group


def clusters(bags: Sequence[Mapping[str, float]], alike: float) -> tuple[NDArray[np.int_], NDArray[np.float64]]:
    """For each bag its group, or -1, and its mean cosine with that group, within which the mean is at least `alike`."""
    keys = [tuple(sorted(bag.items())) for bag in bags]
    counts = Counter(filter(None, keys))
    if not counts:
        return np.full(len(bags), -1), np.zeros(len(bags))
    distinct = sorted(counts)
    vectors = _unit_vectors(distinct)
    linked = np.arange(len(distinct))
    if len(linked) > MOST_LINKED:
        shares = np.array([counts[key] for key in distinct]) / counts.total()
        linked = np.sort(np.random.default_rng(0).choice(linked, MOST_LINKED, replace=False, p=shares))
    groups = _linked(vectors[linked], alike)

    sizes = np.bincount(groups)
    means = scipy.sparse.csr_array((1 / sizes[groups], (groups, np.arange(len(groups))))) @ vectors[linked]
    likeness = scipy.sparse.csr_array(vectors @ means.T)
    nearest, closeness = likeness.argmax(axis=1).ravel(), likeness.max(axis=1).toarray().ravel()
    nearest[closeness < alike] = -1
    nearest[linked], closeness[linked] = groups, likeness[linked, groups]
    place = {key: at for at, key in enumerate(distinct)}
    places = [place.get(key, -1) for key in keys]
    return np.append(nearest, -1)[places], np.append(closeness, 0).round(9)[places]


def _unit_vectors(bags: Sequence[Sequence[tuple[str, float]]]) -> "scipy.sparse.csr_array":
    columns: dict[str, int] = {}
    cells = [
        (at, columns.setdefault(word, len(columns)), weight) for at, bag in enumerate(bags) for word, weight in bag
    ]
    lines, places, weights = map(np.array, zip(*cells, strict=True))
    lengths = np.sqrt(np.bincount(lines, weights**2))
    return scipy.sparse.csr_array((weights / lengths[lines], (lines, places)))


def _linked(vectors: "scipy.sparse.csr_array", alike: float) -> NDArray[np.int_]:
    if vectors.shape[0] == 1:
        return np.zeros(1, int)
    distances = (1 - (vectors @ vectors.T).toarray()).clip(0).round(9)
    tree = scipy.cluster.hierarchy.linkage(distances[np.triu_indices_from(distances, 1)], "average")
    return scipy.cluster.hierarchy.fcluster(tree, 1 - alike, "distance") - 1
