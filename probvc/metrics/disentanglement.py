"""How well codes line up with known factors, as disentanglement_lib defines it (Locatello et al., 2019).

`codes` are [images, codes] numbers and `factors` are [images, factors] class labels, for the same images. Where
`factors` is a masked array, an image is left out of each factor that it has no label for. A continuous factor is cut
into bins.
"""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import entropy

from probvc.data.labels.factors import is_continuous, to_bins
from probvc.errors import InputError, whole_number
from probvc.metrics.arrays import as_array

Floats = NDArray[np.float64]
Classes = NDArray[np.intp]

FEWEST_IMAGES = 50
_GROUP = 64  # images, or pairs, that share a factor
_BINS = 20
_COLLAPSED = 0.05  # the deviation under which a code of a unit Gaussian prior is taken to be unused
_TRAIN_POINTS, _TEST_POINTS = 10_000, 5_000
_CHUNKS = 200  # in which those points are worked out, since all at once would take gigabytes


class FewImagesWarning(UserWarning):
    """Groups of like images repeat themselves, so that a classifier learns them by heart."""


class DCI(NamedTuple):
    """The scores of Eastwood and Williams (2018), each from 0 to 1."""

    disentanglement: float
    """Whether each code serves one factor."""
    completeness: float
    """Whether each factor is served by one code."""
    informativeness: float
    """The held-out accuracy with which the codes name each factor, averaged."""


def principal_components(tokens: ArrayLike) -> Floats:
    """Make each token one code: its first principal component over the images, unwhitened.

    Args:
        tokens: [images, tokens, width].

    Returns:
        [images, tokens], as the scores of disentanglement take them.

    Example:
        >>> abs(principal_components([[[0, 0]], [[6, 8]]])).tolist()
        [[5.0], [5.0]]
    """
    tokens = as_array(tokens, "tokens").astype(np.float64)
    if tokens.ndim != 3 or not len(tokens) or not np.isfinite(tokens).all():
        raise InputError(f"tokens must be finite, with shape [images, tokens, width], not {list(tokens.shape)}")
    centred = tokens.transpose(1, 0, 2)
    centred = centred - centred[:, :1]  # so that a constant token becomes exactly zero
    centred -= centred.mean(1, keepdims=True)
    _, axes = np.linalg.eigh(centred.transpose(0, 2, 1) @ centred)
    return (centred @ axes[..., -1:])[..., 0].T


def dci(codes: ArrayLike, factors: ArrayLike, *, seed: int = 0) -> DCI:
    """DCI, from boosted trees fitted to two thirds of the images and tested on the rest.

    Args:
        codes: [images, codes], for at least 50 images.
        factors: [images, factors], class labels; a masked array if some are missing. Constant factors are left out.
        seed: Seeds the division of the images, and the trees.

    Returns:
        A `DCI`.
    """
    from probvc.metrics.boosting import boost  # Numba is slow to import

    codes, factors = _checked(codes, factors)
    order = np.random.default_rng(whole_number(seed, "seed", least=0)).permutation(len(codes))
    shares = np.split(order, [2 * len(order) // 3])
    varying = np.ptp(codes, axis=0) > 0
    importances, accuracies = np.zeros((codes.shape[1], factors.shape[1])), []
    for column, factor in enumerate(factors.T):
        train, test = (share[factor[share] >= 0] for share in shares)
        if not varying.any() or np.ptp(factor[train]) == 0:
            accuracies.append(np.mean(factor[test] == np.bincount(factor[train]).argmax()))
            continue
        importances[varying, column], found = boost(
            codes[train][:, varying], factor[train], codes[test][:, varying], seed
        )
        accuracies.append(np.mean(found == factor[test]))
    return DCI(concentration(importances), concentration(importances.T), float(np.mean(accuracies)))


def concentration(importances: Floats) -> float:
    """One minus the entropy of each row, in base len(row), averaged with the rows' totals as weights."""
    totals = importances.sum(1)
    if not totals.any():
        return 0.0
    if importances.shape[1] == 1:
        return 1.0
    spread = entropy(importances[totals > 0], base=importances.shape[1], axis=1)
    return float(np.average(1 - spread, weights=totals[totals > 0]).clip(0, 1))


def mig(codes: ArrayLike, factors: ArrayLike) -> float:
    """The mutual information gap (Chen et al., 2018): how much more of a factor its best code holds than the next.

    Args:
        codes: [images, codes], for at least 50 images.
        factors: [images, factors], class labels; a masked array if some are missing. Constant factors are left out.

    Returns:
        The gap as a share of each factor's entropy, averaged over the factors: from 0 to 1.

    Example:
        >>> factors = np.argwhere(np.ones((8, 8)))
        >>> round(mig(factors, factors), 6)
        1.0
    """
    ranked = np.sort(explained_entropy(codes, factors), axis=0)
    return float(np.mean(ranked[-1] - (ranked[-2] if len(ranked) > 1 else 0)))


def explained_entropy(codes: ArrayLike, factors: ArrayLike) -> Floats:
    """The share of each factor's entropy that each code holds when cut into 20 equal bins: [codes, factors]."""
    from sklearn.metrics import mutual_info_score

    codes, factors = _checked(codes, factors)
    binned = [np.digitize(code, np.histogram_bin_edges(code, _BINS)[:-1]) for code in codes.T]
    known = [(factor >= 0, factor[factor >= 0]) for factor in factors.T]
    information = np.array([[mutual_info_score(code[rows], factor) for rows, factor in known] for code in binned])
    return information / [entropy(np.bincount(factor)) for _, factor in known]


def factorvae(codes: ArrayLike, factors: ArrayLike, *, seed: int = 0) -> float:
    """Kim and Mnih's (2018) score: how well the code that varies least among like images names what they share.

    Codes whose deviation is under 0.05 are left out, and the score is 0 if that is all of them.

    Args:
        codes: [images, codes], for at least 50 images.
        factors: [images, factors], class labels; a masked array if some are missing. Constant factors are left out.
        seed: Seeds the choice of 10,000 groups of 64 images to fit on, and 5,000 to test on.

    Returns:
        The accuracy of a majority vote, from 0 to 1.
    """
    codes, factors = _checked(codes, factors)
    deviations = codes.std(0, ddof=1)
    _warn_if_small("factorvae", deviations)
    if not (active := deviations >= _COLLAPSED).any():
        return 0.0
    _warn_if_few("factorvae", factors)
    shared, groups = _groups(factors, _GROUP, seed)
    scaled = codes[:, active] / deviations[active]
    steadiest = np.array([scaled[some].var(1).argmin(1) for some in np.split(groups, _CHUNKS)]).ravel()
    votes = np.zeros((scaled.shape[1], factors.shape[1]))
    np.add.at(votes, (steadiest[:_TRAIN_POINTS], shared[:_TRAIN_POINTS]), 1)
    return float(np.mean(votes.argmax(1)[steadiest[_TRAIN_POINTS:]] == shared[_TRAIN_POINTS:]))


def betavae(codes: ArrayLike, factors: ArrayLike, *, seed: int = 0) -> float:
    """Higgins et al.'s (2017) score: how well the mean difference within pairs of like images names what they share.

    Args:
        codes: [images, codes], for at least 50 images.
        factors: [images, factors], class labels; a masked array if some are missing. Constant factors are left out.
        seed: Seeds the choice of 10,000 groups of 64 images to fit on, and 5,000 to test on.

    Returns:
        The accuracy of a logistic regression, from 0 to 1.
    """
    from sklearn.linear_model import LogisticRegression
    from threadpoolctl import threadpool_limits

    codes, factors = _checked(codes, factors)
    if factors.shape[1] == 1:
        return 1.0
    _warn_if_small("betavae", codes.std(0).max(keepdims=True))
    _warn_if_few("betavae", factors)
    shared, firsts = _groups(factors, _GROUP, seed, alike=False)
    seconds = _like(factors, shared, firsts, np.random.default_rng([seed, 1]))
    pairs = np.split(np.stack([firsts, seconds]), _CHUNKS, 1)
    gaps = np.concatenate([np.abs(codes[ones] - codes[others]).mean(1) for ones, others in pairs])
    with threadpool_limits(1):  # the threads of NumPy's BLAS and of SciPy's would fight over the cores
        classifier = LogisticRegression(max_iter=1000).fit(gaps[:_TRAIN_POINTS], shared[:_TRAIN_POINTS])
    return float(classifier.score(gaps[_TRAIN_POINTS:], shared[_TRAIN_POINTS:]))


def _warn_if_small(score: str, deviations: Floats) -> None:
    """Warn of codes that count as collapsed only because all the codes are small."""
    if ((deviations < _COLLAPSED) & (deviations > _COLLAPSED * deviations.max())).any():
        warnings.warn(
            f"{score} overlooks codes whose deviation is under {_COLLAPSED}, and the widest here has only "
            f"{deviations.max():.2g}; scale the codes so that it has about 1",
            stacklevel=3,
        )


def _warn_if_few(score: str, factors: Classes) -> None:
    if (usual := min(np.median(np.bincount(factor[factor >= 0])) for factor in factors.T)) < _GROUP:
        warnings.warn(
            f"{score} draws groups of {_GROUP} like images, but a factor here has only {usual:.0f} for each value, "
            f"so even noise may score well; compare it with the score of shuffled codes",
            FewImagesWarning,
            stacklevel=3,
        )


def _groups(factors: Classes, size: int, seed: int, alike: bool = True) -> tuple[Classes, Classes]:
    """A random factor for each point, and `size` random images, which agree in that factor if they are `alike`."""
    rng = np.random.default_rng(whole_number(seed, "seed", least=0))
    shared = rng.integers(factors.shape[1], size=_TRAIN_POINTS + _TEST_POINTS)
    images = rng.integers(len(factors), size=(len(shared), size))
    for column, factor in enumerate(factors.T):
        if (unlabelled := (shared == column)[:, None] & (factor[images] < 0)).any():
            images[unlabelled] = rng.choice(np.flatnonzero(factor >= 0), unlabelled.sum())
    return shared, _like(factors, shared, images[:, :1].repeat(size, 1), rng) if alike else images


def _like(factors: Classes, shared: Classes, images: Classes, rng: np.random.Generator) -> Classes:
    """For each of `images` [points, size], a random image with the same value of that point's `shared` factor."""
    found = np.empty_like(images)
    for column, factor in enumerate(factors.T + 1):  # so that the unlabelled are a class, which none asks for
        counts, values = np.bincount(factor), factor[images[shared == column]]
        starts = counts.cumsum() - counts
        found[shared == column] = factor.argsort(kind="stable")[starts[values] + rng.integers(counts[values])]
    return found


def varying_factors(factors: ArrayLike) -> NDArray[np.bool_]:
    """Which factors the scores use."""
    return np.array([len(np.unique(factor.compressed())) > 1 for factor in np.ma.asarray(factors).T], bool)


def _checked(codes: ArrayLike, factors: ArrayLike) -> tuple[Floats, Classes]:
    """The codes as floats, and the factors that vary as classes counted from 0, or -1 where they are masked."""
    codes, labels = as_array(codes, "codes").astype(np.float64), as_array(factors, "factors", numbers=False)
    gaps, factors = np.ma.getmaskarray(factors if np.ma.isMaskedArray(factors) else labels), labels
    if codes.ndim != 2 or factors.ndim != 2 or len(codes) != len(factors) or not codes.shape[1]:
        raise InputError(
            f"codes and factors must have shapes [images, codes] and [images, factors], "
            f"not {list(codes.shape)} and {list(factors.shape)}"
        )
    if len(codes) < FEWEST_IMAGES:
        raise InputError(f"disentanglement scores need at least {FEWEST_IMAGES} images, not {len(codes)}")
    if not np.isfinite(codes).all() or (factors.dtype.kind == "f" and not np.isfinite(factors[~gaps]).all()):
        raise InputError("codes and factors must be finite, but hold NaN or infinity")
    if not (varying := varying_factors(np.ma.array(factors, mask=gaps))).any():
        raise InputError("no factor varies among these images")
    classes = np.full(factors.shape, -1)
    for column in np.flatnonzero(varying):
        if (count := (known := ~gaps[:, column]).sum()) < FEWEST_IMAGES // 2:
            raise InputError(f"factor {column} is known for only {count} of these images, which is too few to score")
        classes[known, column] = np.unique(_binned(factors[known, column]), return_inverse=True)[1]
    return codes, classes[:, varying]


def _binned(values: NDArray[np.generic]) -> NDArray[np.generic]:
    return to_bins(values) if is_continuous(values) else values
