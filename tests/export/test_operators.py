"""Operators become the ONNX that one would write by hand, and give remx's values at any batch size."""

import numpy as np
import pytest
from onnx_harness import Exported, drawn, model_of

from remx import sym as s

pytestmark = pytest.mark.filterwarnings("error")

IMAGES, ROWS, STEPS = (2, 4, 7, 6), (2, 6), (2, 5, 3)


def conv(x, **more):
    return s.Convolution(x, **{"kernel": (3, 3), "num_filter": 4, **more})


def pool(x, kind, **more):
    return s.Pooling(x, **{"kernel": (3, 3), "stride": (2, 2), "pool_type": kind, **more})


def rnn(x, mode, states=False, **more):
    count = more.get("num_layers", 1) * (1 + more.get("bidirectional", 0))
    first = s.zeros((count, 0, 4)) + 0.5 if states else s.zeros((count, 0, 4))
    cell = {"state_cell": first} if mode == "lstm" else {}
    options = {"num_layers": 1, "state_size": 4, "mode": mode, "state_outputs": states, **cell, **more}
    return s.RNN(s.swapaxes(x, 0, 1), state=first, **options)


def boxes(x):
    corner, kind = s.slice_axis(x, 2, 2, 4), s.floor(s.abs(s.slice_axis(x, 2, 0, 1)) * 1.5)
    return s.concat(kind, s.slice_axis(x, 2, 1, 2), corner, corner + s.slice_axis(x, 2, 4, 6) + 1.8, dim=2)


def multibox(x, **options):
    anchors = s.contrib.MultiBoxPrior(x, sizes=(0.5,))
    scores = s.softmax(s.reshape(x, (0, 0, -1)), axis=1)
    return s.contrib.MultiBoxDetection(scores, s.flatten(x), anchors, threshold=0.4, **options)


def regions(x, **options):
    rois = s.reshape(s.arange(15), (3, 5)) * s.reshape(s.arange(5), (1, 5)).broadcast_to((3, 5)) / 5
    return s.contrib.ROIAlign(x, rois, pooled_size=(2, 3), spatial_scale=0.5, **options)


IDIOMATIC = {
    "block": (IMAGES, lambda x: s.relu(s.BatchNorm(conv(x, pad=(1, 1)))) + x, "Conv BatchNormalization Relu Add"),
    "grouped": (IMAGES, lambda x: conv(x, num_group=2, dilate=(2, 1), stride=(1, 2), no_bias=True), "Conv"),
    "conv1d": (STEPS, lambda x: conv(x, kernel=(2,)), "Conv"),
    "nhwc": (IMAGES, lambda x: s.relu(conv(s.relu(conv(x, layout="NHWC")), kernel=(1, 1), layout="NHWC")), None),
    "deconv": (
        IMAGES,
        lambda x: s.Deconvolution(x, kernel=(3, 3), stride=(2, 2), pad=(1, 0), adj=(1, 0), num_filter=6, num_group=2),
        "ConvTranspose",
    ),
    "max": (IMAGES, lambda x: pool(x, "max", pooling_convention="full"), "MaxPool"),
    "average": (IMAGES, lambda x: pool(x, "avg", pad=(1, 1)), "AveragePool"),
    "uncounted": (IMAGES, lambda x: pool(x, "avg", pad=(1, 1), count_include_pad=False), "AveragePool"),
    "full average": (IMAGES, lambda x: pool(x, "avg", pad=(1, 1), pooling_convention="full"), None),
    "norm pool": (IMAGES, lambda x: pool(x, "lp", p_value=2), None),
    "wide padding": (IMAGES, lambda x: pool(x, "sum", kernel=(1, 1), pad=(2, 2)), None),
    "head": (
        IMAGES,
        lambda x: s.SoftmaxOutput(s.FullyConnected(s.Dropout(pool(x, "avg", global_pool=True)), num_hidden=3)),
        "GlobalAveragePool Flatten Gemm Softmax",
    ),
    "global max": (IMAGES, lambda x: pool(x, "max", global_pool=True), "GlobalMaxPool"),
    "dense": (STEPS, lambda x: s.FullyConnected(x, num_hidden=3, flatten=False), "MatMul Add"),
    "leaky": (IMAGES, lambda x: s.LeakyReLU(s.LeakyReLU(x), act_type="elu"), "LeakyRelu Elu"),
    "prelu": (IMAGES, lambda x: s.LeakyReLU(conv(x), act_type="prelu"), "Conv PRelu"),
    "clip": (ROWS, lambda x: s.clip(x, 0, 1), "Clip"),
    "layer norm": (STEPS, s.LayerNorm, "LayerNormalization"),
    "inner layer norm": (STEPS, lambda x: s.LayerNorm(x, axis=1), "Transpose LayerNormalization Transpose"),
    "moments": (STEPS, lambda x: s.LayerNorm(x, output_mean_var=True), None),
    "instance norm": (IMAGES, s.InstanceNorm, "InstanceNormalization"),
    "group norm": (IMAGES, lambda x: s.GroupNorm(x, num_groups=2), "Reshape InstanceNormalization Reshape"),
    "lrn": (IMAGES, lambda x: s.LRN(x, nsize=3, alpha=0.5), "LRN"),
    "reflect": (IMAGES, lambda x: s.pad(x, mode="reflect", pad_width=(0, 0, 0, 0, 1, 2, 3, 0)), "Pad"),
    "constant": (IMAGES, lambda x: s.pad(x, mode="constant", constant_value=3, pad_width=(0,) * 7 + (1,)), "Pad"),
    "nearest": (IMAGES, lambda x: s.UpSampling(x, scale=3, sample_type="nearest"), "Resize"),
    "bilinear": (IMAGES, lambda x: s.contrib.BilinearResize2D(x, height=9, width=4), "Shape Concat Resize"),
    "half pixel": (IMAGES, lambda x: s.contrib.BilinearResize2D(x, height=9, width=4, align_corners=False), None),
    "image": ((2, 7, 6, 3), lambda x: s.image.resize(x, (9, 4)), None),
    "embedding": (ROWS, lambda x: s.Embedding(x, input_dim=2, output_dim=3), "Cast Clip Gather"),
    "lstm": (STEPS, lambda x: rnn(x, "lstm", num_layers=2), "Transpose LSTM Squeeze LSTM Squeeze"),
    "both ways": (STEPS, lambda x: rnn(x, "gru", bidirectional=True), "Transpose GRU Transpose Reshape"),
    "last states": (STEPS, lambda x: rnn(x, "lstm", True, bidirectional=True), None),
    "clipped memory": (STEPS, lambda x: rnn(x, "lstm", lstm_state_clip_min=-0.1, lstm_state_clip_max=0.1), None),
    "lengths": (
        STEPS,
        lambda x: rnn(
            x, "gru", use_sequence_length=True, sequence_length=s.sum(x > 0, axis=(1, 2)) % 3, bidirectional=True
        ),
        None,
    ),
    "plain rnn": (STEPS, lambda x: rnn(x, "rnn_relu") + rnn(x, "rnn_tanh"), None),
    "top": (ROWS, lambda x: s.topk(s.round(x), k=3, ret_typ="both"), None),
    "sort": (STEPS, lambda x: s.argsort(s.round(x), axis=1), None),
    "slices": (IMAGES, lambda x: s.slice(x, (None, 1, 5), (None, 3, None), (None, 1, -2)), "Slice"),
    "whole batch": (IMAGES, lambda x: s.reshape(s.mean(x, 0) + s.max(x, 0) + s.prod(x, 0), -1), None),
    "mixed batch": (IMAGES, lambda x: s.reshape(s.transpose(s.reshape(x, (-3, -2))), (0, -1)), None),
    "last of batch": (ROWS, lambda x: s.flip(x, 0).slice_axis(0, -1, None), None),
    "tile": (ROWS, lambda x: s.tile(s.repeat(x, 2, 0), (2, 2)), None),
    "pick": (ROWS, lambda x: s.pick(x, s.argmax(x, 1)) + s.sum(s.one_hot(s.argmin(x, 1), 6) * x, 1), None),
    "gather": (STEPS, lambda x: s.take(x, s.arange(4).reshape((2, 2)), axis=1), "Gather"),
    "assign": (STEPS, lambda x: s._internal._slice_assign_scalar(x, begin=(None, 1), end=(None, 3), scalar=7), None),
    "attention": (STEPS, lambda x: s.batch_dot(s.softmax(s.batch_dot(x, x, transpose_b=True)), x), None),
    "shuffle": (IMAGES, lambda x: s.depth_to_space(conv(x), 2), "Conv Reshape Transpose Reshape"),
    "nms": ((2, 40, 6), lambda x: s.contrib.box_nms(boxes(x), 0.1, id_index=0, background_id=1, topk=15), None),
    "forced nms": ((2, 40, 6), lambda x: s.contrib.box_nms(boxes(x), 0.2, -9, out_format="center"), None),
    "no detections": ((2, 4, 6), lambda x: s.contrib.box_nms(boxes(x), valid_thresh=9), None),
    "multibox": (IMAGES, lambda x: multibox(x, nms_topk=20, nms_threshold=0.3), None),
    "unsuppressed": (IMAGES, lambda x: multibox(x, nms_threshold=-1), None),
    "regions": (IMAGES, regions, None),
    "aligned regions": (IMAGES, lambda x: regions(x, aligned=True, sample_ratio=2), None),
}


@pytest.mark.parametrize("shape, build, ops", IDIOMATIC.values(), ids=IDIOMATIC)
def test_an_operator(shape, build, ops):
    exported = Exported(model_of(build(s.var("x")), {"x": shape}), {"x": shape})
    assert exported.shapes["x"] == ["batch", *shape[1:]]
    assert ops in (None, exported.ops)
    for batch in (1, 5):
        exported.assert_agrees(drawn({"x": (batch, *shape[1:])}))


def test_elementwise_functions():
    x, y = s.var("x"), s.var("y")
    anywhere = "abs sign ceil floor rint round fix trunc cbrt exp expm1 sin cos arctan sinh cosh tanh arcsinh erf"
    results = [getattr(s, name)(x) for name in f"{anywhere} sigmoid softsign logical_not hard_sigmoid".split()]
    results += [getattr(s, name)(s.abs(x) + 1) for name in "sqrt rsqrt log log2 log10 log1p arccosh".split()]
    results += [getattr(s, name)(x / 3) for name in "arcsin arccos arctanh tan".split()]
    pairs = "mod hypot maximum minimum equal not_equal greater lesser_equal logical_and logical_or logical_xor"
    results += [getattr(s, f"broadcast_{name}")(s.round(x), y) for name in pairs.split()]
    results += [s.LeakyReLU(x, act_type=kind) for kind in ("gelu", "selu")] + [s.Activation(x, "softrelu")]
    results += [s.log1p(x * 1e-9) * 1e9, s.expm1(x * 1e-9) * 1e9, s.where(x > 0, x, y), s.cast(x * 9, "int32") % 4]
    shapes = {"x": (3, 8), "y": (3, 8)}
    inputs = drawn(shapes)
    inputs["x"][0] = [-1.5, -0.5, 0, 0.5, 1.5, 2.5, 0.01, -0.03]
    Exported(model_of(s.Group(results), shapes), shapes).assert_agrees(inputs)


ANY_SIZE = {
    "rounded up": lambda x: pool(conv(x), "max", kernel=(2, 2), pooling_convention="full"),
    "global": lambda x: s.broadcast_mul(x, pool(x, "avg", global_pool=True) + pool(x, "max", global_pool=True)),
    "up": lambda x: s.Deconvolution(s.UpSampling(x, scale=2, sample_type="nearest"), kernel=(2, 2), num_filter=1),
    "like": lambda x: s.contrib.BilinearResize2D(pool(x, "max"), x, mode="like"),
    "cropped": lambda x: s.Crop(s.UpSampling(pool(x, "max", pad=(1, 1)), scale=2, sample_type="nearest"), x) + x,
    "trimmed": lambda x: s.slice(x, (None, None, 1, 2), (None, None, -1, -2)),
    "folded": lambda x: s.reshape_like(s.softmax(s.reshape(x, (0, 2, -1, 0)), axis=1), x),
}


@pytest.mark.parametrize("build", ANY_SIZE.values(), ids=ANY_SIZE)
def test_images_of_any_size(build):
    exported = Exported(model_of(build(s.var("x")), {"x": IMAGES}), [IMAGES], {"x": {0: "n", 2: "h", 3: "w"}})
    assert exported.shapes["x"] == ["n", 4, "h", "w"]
    for shape in (1, 4, 5, 10), (3, 4, 12, 9):
        exported.assert_agrees(drawn({"x": shape}))


def test_sequences_of_any_length():
    x = s.var("x")
    places = s.slice_like(s.var("table", shape=(1, 200, 3)), x, axes=(1,))
    exported = Exported(model_of(rnn(s.broadcast_add(x, places), "lstm"), {"x": STEPS}), ("batch", "time", 3))
    assert list(exported.shapes.values()) == [["batch", "time", 3], ["time", "batch", 4]]
    for shape in (1, 1, 3), (4, 9, 3):
        exported.assert_agrees(drawn({"x": shape}))


def scan(x):
    def step(row, states):
        state = s.tanh(s.FullyConnected(row, num_hidden=3) + states[0])
        return state * 2, [state]

    rows, states = s.contrib.foreach(step, s.swapaxes(x, 0, 1), [s.sum(x, 1)])
    return s.Group([rows, *states])


def doubling(x):
    rows, states = s.contrib.while_loop(lambda v: s.max(v) < 20, lambda v: ([-v], [v * 2]), [x], max_iterations=6)
    return s.Group([*rows, *states])


def choice(x):
    return s.contrib.cond(s.max(x) > 5, lambda: s.relu(x), lambda: s.FullyConnected(x, num_hidden=3, flatten=False))


@pytest.mark.parametrize("build, op", [(scan, "Loop"), (doubling, "Loop"), (choice, "If")])
def test_control_flow(build, op):
    exported = Exported(model_of(build(s.var("x")), {"x": STEPS}), STEPS)
    assert op in exported.ops
    for batch, scale in (1, 0.1), (4, 1), (3, 30):
        exported.assert_agrees({"x": drawn({"x": (batch, 5, 3)})["x"] * np.float32(scale)})
