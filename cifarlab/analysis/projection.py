"""Features as points on a plane, near each other if they are alike."""

import numpy as np

LANDMARKS, DIMENSIONS, NEIGHBOURS = 1500, 50, 5
FEWEST_FOR_TSNE = 10


def to_plane(features: np.ndarray) -> np.ndarray:
    """t-SNE (van der Maaten and Hinton, 2008) of a sample, with every other image put beside its like there."""
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    chosen = np.sort(np.random.default_rng(0).permutation(len(features))[:LANDMARKS])
    sample = features[chosen]
    if not np.ptp(sample, axis=0).any():
        return np.zeros((len(features), 2), np.float32)
    reduced = PCA(min(DIMENSIONS, *sample.shape), random_state=0).fit(sample).transform(features)
    reduced = np.pad(reduced / reduced[chosen].std(), ((0, 0), (0, max(0, 2 - reduced.shape[1]))))
    if len(features) < FEWEST_FOR_TSNE:
        return reduced[:, :2]
    marks = TSNE(perplexity=min(30, (len(chosen) - 1) / 3), angle=0.7, random_state=0).fit_transform(
        reduced[chosen]
    )
    if len(chosen) == len(features):
        return marks
    points = _among(reduced, reduced[chosen], marks)
    points[chosen] = marks
    return points


def _among(features: np.ndarray, known: np.ndarray, marks: np.ndarray) -> np.ndarray:
    from sklearn.neighbors import NearestNeighbors

    distances, nearest = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(known).kneighbors(features)
    places = marks[nearest]
    # Neighbours in another cluster count for little, or the image would land in the gap between the two.
    apart = np.square(places - places[:, :1]).sum(2) / (0.01 * marks.var())
    weights = 1 / ((distances**2 + 1e-12) * (1 + apart))
    return ((places * weights[..., None]).sum(1) / weights.sum(1, keepdims=True)).astype(np.float32)
