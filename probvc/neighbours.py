"""Find the points that lie near each other."""

from numpy.typing import ArrayLike
from scipy.spatial import KDTree


def point_tree(points: ArrayLike) -> KDTree:
    """It splits at midpoints. A median of exactly 0, as at an image's edge, crashes SciPy if denormals are flushed."""
    return KDTree(points, balanced_tree=False)
