"""Eager operators at a small and a large size. A case gives the arguments of one call, from a `Sizes`."""

import random
from functools import partial

import mxnet as mx
import numpy as np
from mxnet import nd


class Sizes:
    """Extents near a scale, and arrays of them. Values lie between 0.1 and 0.9, where every function is defined."""

    def __init__(self, large):
        def near(small, big):
            return round((big if large else small) * random.uniform(0.7, 1.4))

        self.rows, self.columns, self.side = near(8, 1000), near(16, 1000), near(8, 300)
        self.batch, self.channels = near(1.2, 8), 4 * near(1.2, 12)
        self.height, self.width = 2 * near(5, 25), 2 * near(5, 25)

    def real(self, *shape):
        return nd.array(np.random.uniform(0.1, 0.9, shape))

    def indices(self, limit, *shape):
        return nd.array(np.random.randint(limit, size=shape))

    def x(self, count=1):
        return [self.real(self.rows, self.columns) for _ in range(count)]

    def images(self, channels=None):
        return self.real(self.batch, channels or self.channels, self.height, self.width)

    def per_channel(self, count):
        return [self.real(self.channels) for _ in range(count)]

    def square(self):
        return self.real(self.side, self.side) * 0.001 + nd.eye(self.side)

    def picture(self):
        return (self.real(6 * self.height, 6 * self.width, 3) * 255).astype("uint8")

    def boxes(self, *shape):
        corner = self.real(*shape, 2)
        return nd.concat(corner, corner + self.real(*shape, 2) * 0.2, dim=-1)

    def regions(self):
        return nd.concat(nd.zeros((self.side, 1)), self.boxes(self.side) * min(self.height, self.width) * 0.9)

    def sequences(self):
        return self.real(self.height, self.batch, self.columns), self.indices(self.height, self.batch) + 1


def call(*inputs, **parameters):
    return inputs, parameters


def _update(s, count, **parameters):
    arrays = s.x(count)
    return call(*arrays, out=arrays[0], lr=1e-3, **parameters)


def _convolution(s, *offsets, groups=1, size=3, **parameters):
    window = {"kernel": (size, size), "pad": (size // 2,) * 2, "num_group": groups, "no_bias": True}
    weight = s.real(s.channels, s.channels // groups, size, size)
    return call(s.images(), *map(s.images, offsets), weight, num_filter=s.channels, **window, **parameters)


def _recurrence(s, mode, gates, states):
    n, hidden = 4 * s.channels, [s.real(1, s.batch, 4 * s.channels) for _ in range(states)]
    weights = s.real(gates * n * (2 * n + 2)) * 0.01
    return call(s.real(s.height, s.batch, n), weights, *hidden, state_size=n, num_layers=1, mode=mode)


def _detections(s):
    return nd.concat(s.indices(20, 1, 4 * s.rows, 1), s.real(1, 4 * s.rows, 1), s.boxes(1, 4 * s.rows), dim=2)


def _on_axes(s, count, extent):
    data, weight = s.real(s.batch, s.channels, *[extent + 2] * count), s.real(s.channels, s.channels, *[3] * count)
    return call(data, weight, kernel=(3,) * count, num_filter=s.channels, no_bias=True)


def _proposals(s):
    image = nd.array([[16 * s.height, 16 * s.width, 1]])
    return call(s.images(24)[:1], s.images(48)[:1] - 0.5, image, rpn_post_nms_top_n=s.side)


def _stack(s):
    return s.real(s.rows, 4, 4) * 0.1 + nd.eye(4)


def _events(s):
    rates, marks = s.real(s.batch, 4), s.indices(4, s.batch, s.side).astype("int32")
    lengths = nd.full(s.batch, s.side)
    return call(rates, s.real(4), s.real(4), rates, s.real(s.batch, s.side), marks, lengths, lengths)


_NUMPY = "var std tril around nan_to_num diff unique nonzero rot90 cumsum average isnan isfinite any all"
_UNARY = """abs arccos arcsin arcsinh arctan arctanh cbrt ceil cos cosh degrees erf erfinv exp expm1 fix floor gamma
gammaln hard_sigmoid identity log log10 log1p log2 logical_not negative ones_like radians rcbrt reciprocal relu rint
round rsqrt sigmoid sign sin sinh softsign sqrt square tan tanh trunc zeros_like BlockGrad Flatten transpose softmax
log_softmax softmin SoftmaxActivation L2Normalization sort argsort argmax_channel shuffle diag contrib.quadratic
contrib.div_sqrt_dim contrib.index_array random.uniform_like random.normal_like all_finite"""
_BINARY = "add sub mul div mod power hypot maximum minimum equal not_equal greater lesser_equal logical_and logical_xor"
_REDUCTIONS = "sum mean prod max min nansum nanprod norm argmax argmin cumsum"
_SAMPLERS = "uniform normal gamma exponential poisson negative_binomial generalized_negative_binomial"
_REGIONS = {"pooled_size": (7, 7), "spatial_scale": 1}

# Several names may share a case. What follows a colon only tells cases of one operator apart.
TABLE = {
    _UNARY: lambda s: call(*s.x()),
    " ".join(f"broadcast_{name}" for name in _BINARY.split()): lambda s: call(*s.x(), s.real(1, s.columns)),
    "elemwise_add elemwise_mul elemwise_div add_n concat stack reshape_like": lambda s: call(*s.x(2)),
    "SoftmaxOutput LinearRegressionOutput LogisticRegressionOutput contrib.allclose": lambda s: call(*s.x(2)),
    "add multiply divide power maximum greater modulo": lambda s: call(*s.x(), 1.5),
    _REDUCTIONS: lambda s: call(*s.x(), axis=1),
    " ".join(f"{name}:columns" for name in f"{_REDUCTIONS} softmax".split()): lambda s: call(*s.x(), axis=0),
    "sum:all max:all norm:all": lambda s: call(*s.x()),
    " ".join(f"random.{name}" for name in _SAMPLERS.split()): lambda s: call(shape=(s.rows, s.columns)),
    "zeros ones": lambda s: call((s.rows, s.columns)),
    "arange": lambda s: call(s.rows * s.columns),
    "eye": lambda s: call(s.rows),
    "random.randint": lambda s: call(0, 100, (s.rows, s.columns)),
    "random.multinomial": lambda s: call(nd.softmax(*s.x())),
    "arccosh": lambda s: call(s.x()[0] + 1),
    "clip": lambda s: call(*s.x(), 0.3, 0.6),
    "cast": lambda s: call(*s.x(), "int32"),
    "cast:half": lambda s: call(*s.x(), "float16"),
    "smooth_l1": lambda s: call(*s.x(), scalar=1),
    "moments": lambda s: call(*s.x(), axes=1),
    "histogram": lambda s: call(*s.x(), 20, (0, 1)),
    "topk": lambda s: call(*s.x(), k=5),
    "where": lambda s: call(s.indices(2, s.rows, s.columns), *s.x(2)),
    "flip expand_dims": lambda s: call(*s.x(), axis=1),
    "repeat": lambda s: call(*s.x(), 2, axis=1),
    "tile": lambda s: call(*s.x(), (2, 2)),
    "slice": lambda s: call(*s.x(), (1, 1), (-1, -1)),
    "slice_axis": lambda s: call(*s.x(), 1, 1, -1),
    "split": lambda s: call(s.images(), 4),
    "swapaxes": lambda s: call(s.images(), 1, 2),
    "transpose:images": lambda s: call(s.images(), (0, 2, 3, 1)),
    "broadcast_to": lambda s: call(s.real(s.rows, 1), (s.rows, s.columns)),
    "depth_to_space space_to_depth": lambda s: call(s.images(), 2),
    "pad": lambda s: call(s.images(), "constant", (0, 0, 0, 0, 1, 1, 1, 1)),
    "pad:reflect": lambda s: call(s.images(), "reflect", (0, 0, 0, 0, 1, 1, 1, 1)),
    "take": lambda s: call(*s.x(), s.indices(s.rows, s.rows)),
    "take:columns": lambda s: call(*s.x(), s.indices(s.columns, s.columns), axis=1),
    "pick softmax_cross_entropy": lambda s: call(*s.x(), s.indices(s.columns, s.rows)),
    "batch_take": lambda s: call(*s.x(), s.indices(s.columns, s.rows).astype("int32")),
    "one_hot": lambda s: call(s.indices(s.columns, s.rows), s.columns),
    "gather_nd": lambda s: call(*s.x(), s.indices(min(s.rows, s.columns), 2, 20 * s.rows)),
    "scatter_nd": lambda s: call(s.real(20 * s.rows), s.indices(s.rows, 2, 20 * s.rows), (s.rows, s.rows)),
    "contrib.boolean_mask": lambda s: call(*s.x(), nd.arange(s.rows) % 2),
    "contrib.index_copy": lambda s: call(*s.x(), nd.arange(3), s.real(3, s.columns)),
    "Embedding": lambda s: call(s.indices(s.rows, s.batch, s.side), *s.x(), s.rows, s.columns),
    "SequenceMask SequenceLast SequenceReverse": lambda s: call(*s.sequences(), use_sequence_length=True),
    "dot linalg.gemm2": lambda s: call(*s.x(), s.real(s.columns, s.side)),
    "dot:vector": lambda s: call(*s.x(), s.real(s.columns)),
    "batch_dot": lambda s: call(s.real(s.channels, s.side, 64), s.real(s.channels, 64, s.side)),
    "khatri_rao": lambda s: call(s.real(s.height, s.side), s.real(s.width, s.side)),
    "linalg.det linalg.slogdet linalg.inverse linalg.potrf linalg.potri": lambda s: call(s.square()),
    "linalg.syevd linalg.syrk linalg.gelqf linalg.sumlogdiag linalg.extracttrian": lambda s: call(s.square()),
    "linalg.trsm linalg.trmm": lambda s: call(s.square(), s.square()),
    "FullyConnected": lambda s: call(*s.x(), s.real(s.side, s.columns), s.real(s.side), s.side),
    "FullyConnected:one": lambda s: call(s.real(1, s.columns), *s.x(), s.real(s.rows), s.rows),
    "Convolution Deconvolution": _convolution,
    "Convolution:pointwise": partial(_convolution, size=1),
    "Convolution:strided Deconvolution:strided": partial(_convolution, stride=(2, 2)),
    "Convolution:depthwise": lambda s: _convolution(s, groups=s.channels),
    "Convolution:grouped": partial(_convolution, groups=4),
    "contrib.DeformableConvolution": lambda s: _convolution(s, 18),
    "im2col": lambda s: call(s.images(), (3, 3)),
    "Pooling": lambda s: call(s.images(), (3, 3), "max", stride=(2, 2)),
    "Pooling:average": lambda s: call(s.images(), (2, 2), "avg", stride=(2, 2)),
    "Pooling:global": lambda s: call(s.images(), (1, 1), "avg", global_pool=True),
    "BatchNorm": lambda s: call(s.images(), *s.per_channel(4)),
    "InstanceNorm": lambda s: call(s.images(), *s.per_channel(2)),
    "GroupNorm": lambda s: call(s.images(), s.real(2), s.real(2), 2),
    "LayerNorm": lambda s: call(*s.x(), s.real(s.columns), s.real(s.columns)),
    "LRN": lambda s: call(s.images(), nsize=3),
    "Activation": lambda s: call(*s.x(), "softrelu"),
    "LeakyReLU": lambda s: call(*s.x(), act_type="leaky"),
    "LeakyReLU:gelu": lambda s: call(*s.x(), act_type="gelu"),
    "Dropout": lambda s: call(*s.x(), mode="always"),
    "RNN:lstm": lambda s: _recurrence(s, "lstm", 4, 2),
    "RNN:gru": lambda s: _recurrence(s, "gru", 3, 1),
    "CTCLoss": lambda s: call(s.real(4 * s.height, s.batch, 30), s.indices(29, s.batch, s.height // 2) + 1),
    "UpSampling": lambda s: call(s.images(), scale=2, sample_type="nearest"),
    "contrib.BilinearResize2D": lambda s: call(s.images(), height=2 * s.height, width=2 * s.width),
    "contrib.AdaptiveAvgPooling2D": lambda s: call(s.images(), 3),
    "BilinearSampler": lambda s: call(s.images(), s.images(2)),
    "GridGenerator": lambda s: call(s.images(2), "warp"),
    "Correlation": lambda s: call(s.images(), s.images(), max_displacement=2, pad_size=2),
    "ROIPooling contrib.ROIAlign": lambda s: call(s.images(), s.regions(), **_REGIONS),
    "contrib.PSROIPooling": lambda s: call(s.images(98), s.regions(), spatial_scale=1, output_dim=2, pooled_size=7),
    "contrib.box_nms": lambda s: call(_detections(s), 0.5, topk=400, id_index=0),
    "contrib.box_iou": lambda s: call(s.boxes(s.rows), s.boxes(s.side)),
    "contrib.bipartite_matching": lambda s: call(s.real(s.rows, s.height), threshold=0.1),
    "contrib.MultiBoxPrior": lambda s: call(s.images(), (0.2, 0.4), (1, 2)),
    "contrib.MultiBoxDetection": lambda s: call(s.real(1, 5, s.rows), s.real(1, 4 * s.rows), s.boxes(1, s.rows)),
    "contrib.MultiBoxTarget": lambda s: call(
        s.boxes(1, 4 * s.rows), _detections(s)[:, :4, 1:], s.real(1, 5, 4 * s.rows)
    ),
    "contrib.interleaved_matmul_selfatt_qk": lambda s: call(s.real(s.side, s.batch, 768), 4),
    "image.to_tensor image.flip_left_right": lambda s: call(s.picture()),
    "image.resize": lambda s: call(s.picture(), (4 * s.width, 4 * s.height)),
    "image.normalize": lambda s: call(s.images(3), (0.4, 0.5, 0.6), (0.2, 0.3, 0.2)),
    "image.random_color_jitter": lambda s: call(s.picture(), 0.4, 0.4, 0.4, 0.1),
    "sgd_update signsgd_update": lambda s: _update(s, 2),
    "sgd_mom_update nag_mom_update signum_update": lambda s: _update(s, 3, momentum=0.9),
    "rmsprop_update": lambda s: _update(s, 3),
    "adam_update ftrl_update": lambda s: _update(s, 4),
    "rmspropalex_update": lambda s: _update(s, 5),
    "ftml_update": lambda s: _update(s, 5, t=1),
    "lamb_update_phase1": lambda s: call(*s.x(4), t=1, wd=0.1),
    "multi_sum_sq multi_all_finite": lambda s: call(*s.x(3), num_arrays=3),
    "broadcast_like slice_like MAERegressionOutput": lambda s: call(*s.x(2)),
    "SVMOutput": lambda s: call(*s.x(), s.indices(s.columns, s.rows)),
    "col2im": lambda s: call(nd.im2col(s.images(), (3, 3)), (s.height, s.width), (3, 3)),
    "Crop": lambda s: call(s.images(), h_w=(s.height - 2, s.width - 2)),
    "linspace": lambda s: call(0, 1, s.rows * s.columns),
    "unravel_index": lambda s: call(s.indices(900, s.rows * s.side), shape=(30, 30)),
    "fill_element_0index": lambda s: call(*s.x(), s.real(s.rows), s.indices(s.columns, s.rows)),
    "linalg.makediag": lambda s: call(s.real(s.rows)),
    "linalg.maketrian": lambda s: call(s.real(s.side * (s.side + 1) // 2)),
    "linalg.potrf:stack linalg.inverse:stack": lambda s: call(_stack(s)),
    "random_pdf_normal random_pdf_gamma": lambda s: call(*s.x(), s.real(s.rows), s.real(s.rows)),
    "random_pdf_poisson": lambda s: call(*s.x(), s.real(s.rows)),
    "random.multinomial:many": lambda s: call(nd.softmax(s.real(s.batch, s.columns)), s.rows),
    "topk:many": lambda s: call(s.real(s.batch, 20 * s.columns), k=s.columns // 2, ret_typ="both"),
    "sort:columns": lambda s: call(*s.x(), axis=0),
    "SpatialTransformer": lambda s: call(s.images(), s.real(s.batch, 6), (s.height, s.width), "affine", "bilinear"),
    "contrib.ModulatedDeformableConvolution": lambda s: _convolution(s, 18, 9),
    "contrib.RROIAlign": lambda s: call(s.images(), nd.concat(s.regions(), s.real(s.side, 1)), **_REGIONS),
    "contrib.MultiProposal": _proposals,
    "contrib.box_decode": lambda s: call(s.real(s.batch, 4 * s.rows, 4), s.boxes(1, 4 * s.rows)),
    "contrib.hawkesll": _events,
    "contrib.interleaved_matmul_selfatt_valatt": lambda s: call(
        s.real(s.side, s.batch, 768), s.real(4 * s.batch, s.side, s.side), 4
    ),
    "contrib.quantize_v2": lambda s: call(*s.x(), "int8"),
    "contrib.dequantize": lambda s: call(*nd.contrib.quantize_v2(*s.x(), "int8")),
    "Convolution:line": lambda s: _on_axes(s, 1, s.columns),
    "Convolution:volume": lambda s: _on_axes(s, 3, s.height // 3),
    "Pooling:volume": lambda s: call(s.real(s.batch, s.channels, *[s.height // 2] * 3), (2, 2, 2), stride=(2, 2, 2)),
    "dot:double": lambda s: call(s.x()[0].astype("float64"), s.real(s.columns, s.side).astype("float64")),
    "exp:double softmax:double sum:double": lambda s: call(s.x()[0].astype("float64")),
    "broadcast_div:integers broadcast_mod:integers": lambda s: call(*[(x * 99).astype("int32") for x in s.x(2)]),
    "image.crop": lambda s: call(s.picture(), 1, 1, 5 * s.width, 5 * s.height),
    "image.random_hue image.random_saturation image.random_contrast": lambda s: call(s.picture(), 0.6, 0.9),
    "image.random_lighting image.flip_top_bottom": lambda s: call(s.picture()),
    " ".join(f"np.{name}" for name in _NUMPY.split()): lambda s: call(*s.x()),
    "np.arctan2 np.copysign np.ldexp": lambda s: call(*s.x(2)),
    "np.roll": lambda s: call(*s.x(), 3, 1),
    "np.percentile": lambda s: call(*s.x(), 30, 1),
    "np.delete": lambda s: call(*s.x(), 2, 1),
    "np.bincount": lambda s: call(s.indices(100, s.rows * s.columns).astype("int32")),
    "np.einsum": lambda s: call("bij,bjk->bik", s.real(s.batch, s.height, 64), s.real(s.batch, 64, s.width)),
    "np.linalg.svd np.linalg.pinv np.linalg.eigh np.linalg.norm": lambda s: call(s.square()),
    "np.linalg.solve": lambda s: call(s.square(), s.square()),
    "np.random.choice": lambda s: call(s.columns, s.rows * s.side),
    "np.linalg.det:stack np.linalg.slogdet:stack": lambda s: call(_stack(s)),
    "linalg.trsm:stack np.linalg.solve:stack": lambda s: call(_stack(s), _stack(s)),
    "np.linalg.cholesky np.linalg.eigvalsh np.linalg.inv np.trace": lambda s: call(s.square()),
    "linalg.gemm": lambda s: call(s.square(), s.square(), s.square()),
    "np.tensordot np.dot": lambda s: call(s.square(), s.square()),
    "np.vstack np.hstack np.dstack np.column_stack": lambda s: call([x.as_np_ndarray() for x in s.x(2)]),
    "np.lcm np.bitwise_xor np.mod np.true_divide": lambda s: call(*[(x * 99).astype("int32") for x in s.x(2)]),
    "np.insert": lambda s: call(*s.x(), 2, s.real(s.rows), 1),
    "np.hanning np.blackman": lambda s: call(s.rows * s.side),
    "np.logspace": lambda s: call(0, 1, s.rows * s.side),
    "np.indices": lambda s: call((s.rows, s.columns)),
    "np.random.rayleigh np.random.weibull np.random.pareto np.random.exponential": lambda s: call(2, (s.rows, s.side)),
    "np.random.uniform np.random.normal np.random.randint": lambda s: call(0, 9, (s.rows, s.columns)),
    "np.random.multinomial": lambda s: call(s.side, [0.25] * 4, s.rows),
    "sample_uniform sample_normal sample_gamma": lambda s: call(s.real(s.rows), s.real(s.rows) + 1, s.side),
    "sample_poisson sample_exponential": lambda s: call(s.real(s.rows), s.side),
    "random_pdf_dirichlet": lambda s: call(*s.x(2)),
    "random_pdf_negative_binomial": lambda s: call(*s.x(), s.real(s.rows), s.real(s.rows)),
    "NDArray.copy": lambda s: call(*s.x()),
    "ravel_multi_index": lambda s: call(s.indices(30, 2, s.rows * s.side), shape=(30, 30)),
    "broadcast_axis": lambda s: call(s.real(s.rows, 1), 1, s.columns),
    "split_v2": lambda s: call(*s.x(), (1, 3), 1),
    "histogram:edges": lambda s: call(*s.x(), nd.arange(201) / 200),
    "sort:integers topk:integers": lambda s: call(s.indices(1000, s.rows, s.columns).astype("int32")),
    "amp_cast": lambda s: call(*s.x(), "float16"),
    "MakeLoss contrib.round_ste contrib.arange_like": lambda s: call(*s.x()),
    "pad:edge": lambda s: call(s.images(), "edge", (0, 0, 0, 0, 2, 2, 2, 2)),
    "UpSampling:bilinear": lambda s: call(
        s.images(), s.real(s.channels, 1, 4, 4), scale=2, sample_type="bilinear", num_filter=s.channels, num_args=2
    ),
    "Pooling:line": lambda s: call(s.real(s.batch, s.channels, s.columns), (2,), stride=(2,)),
    "Pooling:padded": lambda s: call(s.images(), (3, 3), "max", stride=(2, 2), pad=(1, 1)),
    "Pooling:norm": lambda s: call(s.images(), (2, 2), "lp", stride=(2, 2), p_value=2),
    "Pooling:double": lambda s: call(s.images().astype("float64"), (2, 2), stride=(2, 2)),
    "Convolution:dilated": partial(_convolution, dilate=(2, 2)),
    "LeakyReLU:elu": lambda s: call(*s.x(), act_type="elu"),
    "LeakyReLU:prelu": lambda s: call(s.images(), *s.per_channel(1), act_type="prelu"),
    "contrib.BilinearResize2D:smaller": lambda s: call(s.images(), height=s.height // 2, width=s.width // 2),
    "contrib.SyncBatchNorm": lambda s: call(s.images(), *s.per_channel(4), key="norm"),
    "contrib.box_encode": lambda s: call(
        s.real(2, s.rows), s.indices(5, 2, s.rows), s.boxes(2, s.rows), s.boxes(2, 5), s.real(4), s.real(4)
    ),
    "contrib.Proposal": _proposals,
    "contrib.interleaved_matmul_encdec_qk": lambda s: call(
        s.real(s.side, s.batch, 256), s.real(s.side, s.batch, 512), 4
    ),
    "image.random_brightness": lambda s: call(s.picture(), 0.6, 0.9),
    "image.random_flip_left_right image.random_flip_top_bottom": lambda s: call(s.picture()),
    "image.adjust_lighting": lambda s: call(s.picture(), (0.1, 0.2, 0.3)),
    "multi_lars": lambda s: call(*s.per_channel(4), 0.1, 1e-6),
    "multi_sgd_mom_update": lambda s: call(
        *(x := s.x(6)), out=x[::3], lrs=(0.1, 0.1), wds=(0, 0), momentum=0.9, num_weights=2
    ),
    "np.random.gumbel np.random.logistic": lambda s: call(0, 1, (s.rows, s.columns)),
}


def _prepare(name, arguments, large, backward):
    function = mx if name.startswith("np.") else nd
    for part in name.split(":")[0].split("."):
        function = getattr(function, part)
    inputs, parameters = arguments(Sizes(large))
    if name.startswith("np."):
        inputs = [x.as_np_ndarray() if isinstance(x, nd.NDArray) else x for x in inputs]

    def forward():
        result = function(*inputs, **parameters)
        result = result[0] if isinstance(result, (list, tuple)) else result
        result.wait_to_read()
        return result

    def both_passes():
        with mx.autograd.record():
            result = forward()
        result.backward()
        inputs[0].grad.wait_to_read()

    for array in inputs if backward else ():
        if isinstance(array, nd.NDArray):
            array.attach_grad()
    return both_passes if backward else forward


_TRAINED = """relu tanh softmax log_softmax broadcast_mul concat sum max take pick dot batch_dot FullyConnected
Convolution Convolution:strided Convolution:depthwise Deconvolution Pooling Pooling:average BatchNorm LayerNorm Dropout
InstanceNorm RNN:lstm RNN:gru CTCLoss UpSampling contrib.BilinearResize2D contrib.ROIAlign pad:reflect slice_axis
ROIPooling contrib.PSROIPooling BilinearSampler contrib.DeformableConvolution LRN L2Normalization SoftmaxOutput
topk:many cumsum tile repeat split where gather_nd SequenceMask Convolution:grouped Convolution:volume Pooling:global
Pooling:padded Pooling:volume GroupNorm SpatialTransformer Correlation LeakyReLU:prelu UpSampling:bilinear
contrib.AdaptiveAvgPooling2D contrib.boolean_mask im2col linalg.potrf linalg.trsm linalg.inverse linalg.det prod norm
SequenceLast SequenceReverse gammaln broadcast_power pad:edge"""


def cases():
    """Return, by name, the functions that set a case up and return the call to time."""
    return {
        f"{size}{' gradient' * backward}/{name}": partial(_prepare, name, arguments, size == "large", backward)
        for names, arguments in TABLE.items()
        for name in names.split()
        for size in ("small", "large")
        for backward in (False, True)[: 1 + (name in _TRAINED.split())]
    }
