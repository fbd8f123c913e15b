"""The greedy selections of object detection, on NumPy arrays. Boxes are rows ``(left, top, right, bottom)``."""

import numpy as np

from remx.compiler.program import compile_setting
from remx.core import Buffer
from remx.core.reductions import sorting_order

_BLOCK = 128  # candidates compared at once: enough to hide NumPy's overhead, few enough to stay in cache


def overlaps(first: Buffer, second: Buffer) -> Buffer:
    """Return the intersection over the union of every pair of boxes, or zero where both are empty."""
    a, b = np.ascontiguousarray(first.T)[:, :, None], np.ascontiguousarray(second.T)[:, None]
    shared = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    np.maximum(shared, 0, out=shared)
    intersection = shared[0] * shared[1]
    first_sides, second_sides = np.maximum(a[2:] - a[:2], 0), np.maximum(b[2:] - b[:2], 0)
    union = first_sides[0] * first_sides[1] + second_sides[0] * second_sides[1] - intersection
    ratios: Buffer = intersection / np.maximum(union, np.finfo(union.dtype).tiny)
    return ratios


def best_first(scores: Buffer, limit: int = -1) -> Buffer:
    """Return the positions of the `limit` highest scores, or of all, in falling order. Ties keep their order."""
    if not 0 < limit < len(scores):
        return sorting_order(-scores)
    candidates = np.flatnonzero(~(-scores > np.partition(-scores, limit - 1)[limit - 1]))
    return candidates[sorting_order(-scores[candidates])[:limit]]


def survivors(boxes: Buffer, threshold: float, classes: Buffer | None = None, limit: int | None = None) -> Buffer:
    """Return the positions of the boxes that no earlier survivor of their class overlaps by more than `threshold`."""
    if classes is not None and len(boxes) > _BLOCK:
        groups = (np.flatnonzero(classes == each) for each in np.unique(classes))
        return np.sort(np.concatenate([group[survivors(boxes[group], threshold)] for group in groups]))[:limit]
    if len(boxes) > _BLOCK and boxes.dtype == np.float32 and compile_setting() != "never":
        from remx.backends.cpu.kernels.suppression import suppress  # few boxes never load the backend

        return suppress(boxes, threshold, len(boxes) if limit is None else limit)
    kept = np.zeros(0, np.int64)
    for start in range(0, len(boxes), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(boxes)))
        for earlier in range(0, len(kept), 2 * _BLOCK):
            block = block[~(overlaps(boxes[block], boxes[kept[earlier : earlier + 2 * _BLOCK]]) > threshold).any(1)]
        clashes = (overlaps(own := boxes[block], own) > threshold) & (block[:, None] < block)
        if classes is not None:
            clashes &= classes[block, None] == classes[block]
        alive = np.ones(len(block), bool)
        for box in np.nonzero(clashes.any(1))[0].tolist():
            if alive[box]:
                alive[clashes[box]] = False
        kept = np.concatenate([kept, block[alive]])
        if limit is not None and len(kept) >= limit:
            break
    return kept[:limit]


def greedy_matches(scores: Buffer, threshold: float, limit: int = -1) -> Buffer:
    """Pair rows with columns, best score first, while it exceeds `threshold`. Return each row's column, or -1."""
    matches = np.full(len(scores), -1)
    remaining = np.where(scores > threshold, scores, -np.inf)
    for _ in range(min(*scores.shape, limit if limit > 0 else scores.size)):
        row, column = divmod(int(remaining.argmax()), scores.shape[1])
        if remaining[row, column] == -np.inf:
            break
        matches[row] = column
        remaining[row] = remaining[:, column] = -np.inf
    return matches
