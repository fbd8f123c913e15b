"""Which ways of multiplying a node may use, given the precision that was asked for and what feeds it."""

from remx.backends.cpu.isa import caches
from remx.backends.cpu.kernels.product.costs import Machine
from remx.backends.cpu.kernels.product.tile import Method
from remx.backends.cpu.native import Target
from remx.core import Tensor
from remx.core.composites.convolution import ConvolutionTranspose
from remx.core.elementwise import Cast, Elementwise
from remx.core.movement import Concat, Overlay, Reshape
from remx.core.products import MatMul
from remx.core.sources import Input

_LONGEST_SEARCH = 64


def is_raw(x: Tensor) -> bool:
    """Whether `x` is the graph's own input, at most moved or changed elementwise, and so may be far from centred."""
    pending = [x]
    for _ in range(_LONGEST_SEARCH):
        if not pending:
            return True
        node = pending.pop().node
        if node.primitive.aliases or isinstance(node.primitive, Elementwise | Cast | Concat | Overlay):
            parts = node.inputs[1:] if isinstance(node.primitive, Overlay) else node.inputs  # the base is padding
            largest = max(each.size for each in parts)
            pending += (each for each in parts if each.size == largest)
        elif node.inputs and not isinstance(node.primitive, Input):
            return False
    return True


def is_passed_back(gradient: Tensor, target: Target) -> bool:
    """Whether a layer's gradient goes on to the layer before it, which shows that its input was not raw.

    Nothing else does, since every value that a backward pass reads is an input of its graph.
    """
    while gradient.node.primitive.aliases:
        gradient = gradient.node.inputs[0]
    pending = [target.original(gradient)]
    while pending:
        for reader in target.consumers.get(x := pending.pop(), ()):
            if reader is None or reader.inputs[0] is not x:
                continue
            if isinstance(reader.primitive, Reshape):
                pending.append(reader.outputs[0])
            elif isinstance(reader.primitive, MatMul | ConvolutionTranspose):
                return True
    return False


def machine_for(target: Target, *, layer: bool, raw: bool, fixed: bool = False) -> Machine:
    """What to plan for. Only a `layer` of a network is ever approximated, and if it is `raw`, only on request.

    Pairing is as accurate far from zero as near it, so it also serves a raw layer whose weight is `fixed`.
    """
    methods: list[Method] = ["plain"]
    rearranges = layer and (target.precision == "bfloat16" or (target.precision == "auto" and not raw))
    if layer and target.precision == "bfloat16" and target.isa.has("avx512bf16"):
        methods.append("bfloat16")
    if (rearranges or (layer and fixed and target.precision == "auto")) and target.isa.spare_adders:
        methods.append("paired")
    amx: Method | None = None
    if rearranges and target.isa.has("amx-bf16"):
        amx = "amx_bfloat16" if target.precision == "bfloat16" else "amx_split"
    cold = target.fixed_bytes > caches().level3 // 4
    return Machine(target.isa, target.threads, tuple(methods), rearranges, cold, amx)
