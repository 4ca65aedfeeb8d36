"""Matching found plants with labelled ones, for precision and recall."""

import numpy as np
import scipy

from agriuq.datasets.instances import Points

MATCH_SIGMAS = 4
"""The distance within which a found plant may stand for a labelled one, in σ of its centre map."""


def count_matches(found: Points, labelled: Points, radius: float) -> int:
    """Return the most pairs of a found and a labelled point within `radius`, each used once."""
    if not (len(found) and len(labelled)):
        return 0
    near = scipy.spatial.KDTree(found).query_ball_tree(scipy.spatial.KDTree(labelled), radius)
    starts = np.cumsum([0, *map(len, near)])
    pairs = np.ones(starts[-1]), np.concatenate(near).astype(int), starts
    graph = scipy.sparse.csr_array(pairs, shape=(len(found), len(labelled)))
    return int(np.count_nonzero(scipy.sparse.csgraph.maximum_bipartite_matching(graph) >= 0))
