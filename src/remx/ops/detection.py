"""The stages of two detectors: SSD's priors, targets and detections, and the region proposals of Faster R-CNN."""

from functools import partial

import numpy as np

from remx import core
from remx.core import Buffer, HostCall, Shape, Spec, Tensor
from remx.errors import ParameterError, ShapeError
from remx.ops.boxes import decode, encode, per_coordinate, to_corners
from remx.ops.convolution import channels_last
from remx.ops.registry import Parameters, operator
from remx.ops.resizing import check_images
from remx.ops.suppression import best_first, greedy_matches, overlaps, survivors

Floats = tuple[float, ...]
_VARIANCES = (0.1, 0.1, 0.2, 0.2)
_LEAST_OVERLAP = 1e-6


@operator("_contrib_MultiBoxPrior")
def multibox_prior(
    data: Tensor,
    *,
    sizes: Floats = (1,),
    ratios: Floats = (1,),
    clip: bool = False,
    steps: Floats = (-1, -1),
    offsets: Floats = (0.5, 0.5),
) -> Tensor:
    """Return anchors around every pixel: each size at the first ratio, then the first size at each other ratio.

    Coordinates are fractions of the image. `steps` and `offsets`, each y then x, place the centres.
    """
    check_images(data)
    if not sizes or not ratios or len(steps) != 2 or len(offsets) != 2:
        raise ParameterError("needs at least one size and one ratio, and two numbers each for steps and offsets")
    height, width = data.shape[2:]
    steps = steps if min(steps) > 0 else (1 / height, 1 / width)
    size, ratio = np.array([(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]).T
    extents = np.stack([size * height / width * np.sqrt(ratio), size / np.sqrt(ratio)], -1)
    centres = ((np.indices((height, width)).reshape(2, -1).T + offsets) * steps)[:, None, ::-1]
    anchors = core.reshape(
        to_corners(core.constant(centres, data.dtype), core.constant(extents, data.dtype)), (1, -1, 4)
    )
    return core.clip(anchors, 0, 1) if clip else anchors


def _assign_anchors(p: Parameters, anchors: Buffer, labels: Buffer, background: Buffer) -> tuple[Buffer, Buffer]:
    """For each image, the object of each anchor (or -1) and the class that it should predict."""
    matches, classes = np.full(background.shape, -1), np.full(background.shape, p.ignore_label)
    for match, target, objects, confidence in zip(matches, classes, labels, background, strict=True):
        objects = objects[np.logical_and.accumulate(objects[:, 0] != -1)]
        if not len(objects):
            continue
        overlap = overlaps(anchors, objects[:, 1:5])
        match[:], closest = greedy_matches(overlap, _LEAST_OVERLAP), overlap.max(1)
        if p.overlap_threshold > 0:
            close = (match < 0) & (closest > p.overlap_threshold)
            match[close] = overlap[close].argmax(1)
        negatives = np.flatnonzero(match < 0)
        if p.negative_mining_ratio > 0:
            wanted = max(int((match >= 0).sum() * p.negative_mining_ratio), p.minimum_negative_samples)
            negatives = negatives[closest[negatives] < p.negative_mining_thresh]
            negatives = negatives[best_first(-confidence[negatives], wanted)[:wanted]]
        target[negatives], target[match >= 0] = 0, objects[match[match >= 0], 0] + 1
    return matches, classes


def _check_anchors(anchor: Tensor, scores: Tensor) -> None:
    if scores.ndim != 3 or anchor.shape != (1, scores.shape[2], 4):
        raise ShapeError(f"needs shapes (1, anchors, 4) and (batch, classes, anchors): {anchor.shape}, {scores.shape}")


@operator("_contrib_MultiBoxTarget", outputs=lambda _: ("loc_target", "loc_mask", "cls_target"))
def multibox_target(
    anchor: Tensor,
    label: Tensor,
    cls_pred: Tensor,
    *,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1,
    negative_mining_ratio: float = -1,
    negative_mining_thresh: float = 0.5,
    minimum_negative_samples: int = 0,
    variances: Floats = _VARIANCES,
) -> list[Tensor]:
    """Match anchors to labelled objects. Return the box targets, their mask, and the classes, with 0 for background.

    A label is ``(class, left, top, right, bottom)``, or -1 as padding. With a positive `negative_mining_ratio`, only
    that many of the hardest negatives per positive count, and the other anchors get `ignore_label`.
    """
    p = Parameters(**locals())
    _check_anchors(anchor, cls_pred)
    batch, _, count = cls_pred.shape
    if label.ndim != 3 or label.shape[0] != batch or label.shape[2] < 5:
        raise ShapeError(f"the label must have shape ({batch}, objects, 5 or more), not {label.shape}")
    specs = Spec((batch, count), core.int64), Spec((batch, count), anchor.dtype)
    assign = HostCall("multibox_target", partial(_assign_anchors, p), specs)
    matches, classes = assign.apply(anchor[0], label, core.softmax(cls_pred, 1)[:, 0])
    objects = core.gather(core.cast(label[:, :, 1:5], anchor.dtype), [core.iota(batch)[:, None], matches])
    mask = core.broadcast_to(matches[..., None] >= 0, objects.shape)
    targets = core.stop_gradient(core.select(mask, encode(objects, anchor) / per_coordinate(variances, anchor), 0))
    return [*(core.reshape(x, (batch, 4 * count)) for x in (targets, core.cast(mask, anchor.dtype))), classes]


def _detect(p: Parameters, candidates: Buffer) -> Buffer:
    results = np.full(candidates.shape, -1, candidates.dtype)
    for result, rows in zip(results, candidates, strict=True):
        rows = rows[rows[:, 1] >= p.threshold]
        if 0 < p.nms_threshold <= 1:
            rows = rows[best_first(rows[:, 1])]
            best = rows[: p.nms_topk if p.nms_topk > 0 else None]
            reaching = np.nextafter(rows.dtype.type(p.nms_threshold), 0)  # an overlap equal to the threshold counts
            kept = survivors(best[:, 2:], reaching, None if p.force_suppress else best[:, 0])
            rows[:, 0], rows[kept, 0] = -1, rows[kept, 0]
        result[: len(rows)] = rows
    return results


@core.idiom
def mark_suppressed(candidates: Tensor, p: Parameters) -> Tensor:
    """Turn a row for each anchor into the result of `multibox_detection`."""
    return core.host_call("multibox_detection", partial(_detect, p), [candidates], candidates.spec)


@operator("_contrib_MultiBoxDetection")
def multibox_detection(
    cls_prob: Tensor,
    loc_pred: Tensor,
    anchor: Tensor,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Floats = _VARIANCES,
    nms_topk: int = -1,
) -> Tensor:
    """Return rows ``(class, score, left, top, right, bottom)``, best first. Class -1 marks those to be ignored."""
    p = Parameters(**locals())
    _check_anchors(anchor, cls_prob)
    batch, classes, count = cls_prob.shape
    if loc_pred.shape != (batch, 4 * count) or not 0 <= background_id < classes:
        raise ShapeError(
            f"loc_pred must have shape {(batch, 4 * count)} and the background be one of {classes} classes"
        )
    boxes = decode(core.reshape(loc_pred, (batch, count, 4)) * per_coordinate(variances, loc_pred), anchor)
    objects = core.concat([cls_prob[:, :background_id], cls_prob[:, background_id + 1 :]], 1)
    best = [core.cast(core.arg_reduce("max", objects, 1), boxes.dtype), core.reduce_max(objects, 1)]
    candidates = core.concat([core.stack(best, -1), core.clip(boxes, 0, 1) if clip else boxes], -1)
    return mark_suppressed(candidates, p)


def tile_anchors(anchors: Tensor, size: Shape, stride: float) -> Tensor:
    """Repeat the anchors of one cell over a feature map, as ``(height, width, anchors, 4)``."""
    down, across = np.indices(size) * stride
    return anchors + core.constant(np.stack([across, down, across, down], -1)[:, :, None], anchors.dtype)


def _cell_anchors(stride: int, scales: Floats, ratios: Floats) -> Buffer:
    widths = np.floor(np.sqrt(np.floor(stride**2 / np.array(ratios))) + 0.5)
    shapes = np.stack([widths, np.floor(widths * ratios + 0.5)], -1)
    reach = ((shapes[:, None] * np.array(scales)[:, None]).reshape(-1, 2) - 1) / 2
    return np.asarray(np.hstack([-reach, reach]) + (stride - 1) / 2)


LAST_PIXEL = np.array([0, 0, 1, 1], np.float32)
"""What turns a box whose corners are both pixels inside it into one that is bounded by edges."""


def _choose_proposals(p: Parameters, boxes: Buffer, scores: Buffer) -> Buffer:
    chosen = []
    for candidates, score in zip(boxes, scores, strict=True):
        best = best_first(score, p.rpn_pre_nms_top_n)
        kept = best[survivors(candidates[best] + LAST_PIXEL, p.threshold, limit=p.rpn_post_nms_top_n)]
        chosen.append(np.resize(kept, p.rpn_post_nms_top_n))
    return np.stack(chosen)


@operator(
    "_contrib_MultiProposal",
    "_contrib_Proposal",
    outputs=lambda p: ("output", "score") if p.output_score else 1,
    shapes=lambda _, scores: {"bbox_pred": (scores[0], 2 * scores[1], *scores[2:]), "im_info": (scores[0], 3)},
)
def proposals(
    cls_prob: Tensor,
    bbox_pred: Tensor,
    im_info: Tensor,
    *,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: Floats = (4, 8, 16, 32),
    ratios: Floats = (0.5, 1, 2),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> list[Tensor]:
    """Return `rpn_post_nms_top_n` regions ``(image, left, top, right, bottom)`` per image, repeating them if need be.

    `cls_prob` holds background, then object, scores for each anchor. `im_info` is ``(height, width, scale)``.
    """
    p = Parameters(**locals())
    check_images(cls_prob)
    batch, channels, height, width = cls_prob.shape
    count = len(scales) * len(ratios)
    if channels != 2 * count or bbox_pred.shape != (batch, 4 * count, height, width) or im_info.shape != (batch, 3):
        raise ShapeError(f"{count} anchors do not fit shapes {cls_prob.shape}, {bbox_pred.shape} and {im_info.shape}")
    cell = core.constant(_cell_anchors(feature_stride, scales, ratios), cls_prob.dtype)
    anchors, edge = tile_anchors(cell, (height, width), feature_stride), core.constant(LAST_PIXEL, cell.dtype)
    codes = core.reshape(channels_last(bbox_pred), (batch, height, width, count, 4))
    image_height, image_width, scale = (im_info[:, column, None, None, None, None] for column in range(3))
    limits = core.concat([image_width, image_height] * 2, -1) - 1
    boxes = core.clip(anchors + codes if iou_loss else decode(codes, anchors + edge) - edge, 0, limits)

    least = rpn_min_size * scale
    small = core.reduce("min", boxes[..., 2:] - boxes[..., :2] + 1, -1, keepdims=True) < least
    boxes = core.reshape(core.select(small, boxes + (edge - 0.5) * least, boxes), (batch, -1, 4))
    below = core.along(core.iota(height, cell.dtype), 1, 5) >= core.floor(image_height / feature_stride)
    beside = core.along(core.iota(width, cell.dtype), 2, 5) >= core.floor(image_width / feature_stride)
    scores = core.select(small | below | beside, -1, channels_last(cls_prob[:, count:])[..., None])
    scores = core.reshape(scores, (batch, -1))

    spec = Spec((batch, rpn_post_nms_top_n), core.int64)
    chosen = [
        core.iota(batch)[:, None],
        core.host_call("proposal", partial(_choose_proposals, p), [boxes, scores], spec),
    ]
    images = core.broadcast_to(core.cast(chosen[0], cell.dtype), spec.shape)[..., None]
    results = [core.concat([images, core.gather(boxes, chosen)], -1), core.gather(scores, chosen)[..., None]]
    return [core.stop_gradient(core.reshape(x, (-1, x.shape[-1]))) for x in results[: 1 + output_score]]
