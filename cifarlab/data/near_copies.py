"""Which images are near-copies of one another: resized, recompressed, retagged or mirrored.

Copies are close, and also much closer to each other than to whatever comes next: the ratio test of Lowe (2004).
That second condition keeps a set whose pictures are all alike, such as photos of one part, from being tied.
Neighbours are found in a few random projection trees (Dasgupta and Freund, 2008), not among all pairs.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from cifarlab.data.signatures import FINENESS, MIRROR
from cifarlab.data.split import Split
from cifarlab.data.storage import NoRoom, cached, chunks

# The greatest distance between copies, as a share of the image's contrast and of the distance to the next image.
FARTHEST, GAP = 0.12, 0.56
CLEAR_FARTHEST, CLEAR_GAP = 0.16, 0.4  # Before so clear a gap they may be farther apart, and are in no doubt.
ROUNDING = 4  # Signatures differ by this much through rounding alone.
NEIGHBOURS = 32  # More copies of one image than this cannot be told from a crowd of similar images.
TREES, LEAF = 5, 128
BLUR_UNITS = 1024
NOBODY = np.iinfo(np.int64).max
CACHE_FOLDER = "near-copies-1"  # A change to what the search finds needs a new number.
FEWEST_CACHED = 1000


def near_copies(*asked: Split, among: Sequence[Split] = ()) -> np.ndarray:
    """Rows of (image, its near-copy, whether that is in doubt), counting through `among` and then `asked`.

    Images `among` are only looked for as copies of the asked ones, which takes far less time.
    A pair is in doubt if it is mirrored or its gap is not clear. Of identical images, the first stands for all.
    """
    splits = [*among, *asked]
    # In the order of the hashes, so that the order of the rows plays no part.
    hashes, first = np.unique(np.concatenate([split.hashes for split in splits]), return_index=True)
    is_asked = np.isin(hashes, np.concatenate([split.hashes for split in asked]))

    def search() -> np.ndarray:
        return _search(np.concatenate([split.signatures() for split in splits])[first], is_asked)

    def write(draft: Path) -> None:
        np.save(draft / "pairs.npy", search())

    pairs = None
    if len(hashes) >= FEWEST_CACHED:
        # Hashes are blind to a Dataset's transform, which a few signatures show.
        few = np.concatenate([split.signatures(split.hashes <= hashes[16]) for split in splits])
        key = few.sum(axis=0, dtype=np.int64).tobytes() + hashes.tobytes() + is_asked.tobytes()
        with suppress(NoRoom, OSError, ValueError, EOFError):
            pairs = np.load(cached(f"{CACHE_FOLDER}/{xxh3_128_hexdigest(key)}", write) / "pairs.npy")
    pairs = search() if pairs is None else pairs
    return np.column_stack([first[pairs[:, :2]], pairs[:, 2]])


def _search(signatures: np.ndarray, is_asked: np.ndarray) -> np.ndarray:
    contrast = np.zeros(len(signatures))
    for block in chunks(signatures.shape):
        contrast[block] = np.sqrt(np.square(signatures[block][:, FINENESS > 0], dtype=np.int64).sum(axis=1))
    nearest = _nearest(signatures, np.flatnonzero(contrast > ROUNDING), is_asked)
    asked, found = np.flatnonzero(is_asked), [np.empty((0, 3), np.int64)]
    for rows in (asked[block] for block in chunks((len(asked), NEIGHBOURS))):
        distances = np.sqrt(nearest[rows] >> 32) + ROUNDING
        own, following = distances[:, :-1], distances[:, 1:]
        farthest = np.where(own < CLEAR_GAP * following, CLEAR_FARTHEST, FARTHEST) * contrast[rows, None]
        ratios = np.where(own < farthest, own / following, 1)
        gaps = np.minimum.accumulate(ratios[:, ::-1], axis=1)[:, ::-1]  # All before a gap are copies.
        image, rank = np.nonzero(gaps < GAP)
        entries = nearest[rows][image, rank] & 0xFFFFFFFF
        in_doubt = (entries & 1) | (gaps[image, rank] > CLEAR_GAP)
        found.append(np.column_stack([rows[image], entries >> 1, in_doubt]))
    return np.concatenate(found)


def _nearest(signatures: np.ndarray, rows: np.ndarray, is_asked: np.ndarray) -> np.ndarray:
    """Each asked row's neighbours in order, as one number each: squared distance, row, and whether it is mirrored."""
    nearest = np.full((len(signatures), NEIGHBOURS), NOBODY)
    symmetric = np.ascontiguousarray(signatures[:, (MIRROR > 0) & (FINENESS < 50)])
    for tree in range(TREES if len(rows) > LEAF else 1):
        for leaf in _leaves(symmetric, rows, tree):
            own = np.flatnonzero(is_asked[leaf])
            straight, mirrored = _squared_distances(signatures[leaf].astype(np.float32), own)
            distances = np.minimum(straight, mirrored).astype(np.int64)
            entries = distances << 32 | leaf << 1 | (mirrored < straight)
            entries[np.arange(len(own)), own] = NOBODY
            merged = np.sort(np.hstack([nearest[leaf[own]], entries]))[:, : 2 * NEIGHBOURS]
            merged[:, 1:][merged[:, 1:] == merged[:, :-1]] = NOBODY  # Met in an earlier tree too.
            nearest[leaf[own]] = np.sort(merged)[:, :NEIGHBOURS]
    return nearest


def _leaves(points: np.ndarray, rows: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """The rows, halved again and again along the line between two of them."""
    if len(rows) <= LEAF:
        yield rows
        return
    seed = xxh3_64_intdigest(rows[:2].tobytes(), seed)
    own = points.take(rows, axis=0).astype(np.float32)
    along = own @ (own[seed % len(rows)] - own[(seed >> 32) % len(rows)])
    del own
    ranked = np.sort(along.astype(np.int64) << 32 | rows) & 0xFFFFFFFF  # Quicker than a stable argsort.
    for half in (ranked[: len(rows) // 2], ranked[len(rows) // 2 :]):
        yield from _leaves(points, half, seed)


def _squared_distances(points: np.ndarray, own: np.ndarray) -> Iterator[np.ndarray]:
    """From each `own` point to every point, and then to its mirror image, less what blurring would explain."""
    lengths, asked = np.einsum("ij,ij->i", points, points), points[own]
    blur = asked * FINENESS
    blur = np.rint(blur * (BLUR_UNITS / np.linalg.norm(blur, axis=1, keepdims=True))).astype(np.float32)
    summed, own_blur = lengths[own, None] + lengths, (asked * blur).sum(axis=1, keepdims=True)
    for others in (points, points * MIRROR.astype(np.float32)):
        explained = (own_blur - blur @ others.T) / BLUR_UNITS
        yield np.maximum(summed - 2 * (asked @ others.T) - np.square(explained), 0)
