import sys

import numpy as np
import pytest

from remx import core
from remx.backends.cpu.slab import SMALLEST_SLAB, Reserve, Slab
from remx.compiler import Program


@pytest.mark.skipif(sys.platform != "linux", reason="only there do discarded pages read as zeros")
def test_an_array_gives_back_its_own_pages_when_its_last_view_is_gone():
    slab = Slab(SMALLEST_SLAB)
    arrays = [slab.take((100_001,), np.dtype(np.uint8)) for _ in range(3)]
    assert [array.ctypes.data % 64 for array in arrays] == [0, 0, 0]
    slab.memory[:] = 1
    view = arrays.pop(1)[::2]
    assert slab.memory.all()
    del view
    assert not slab.memory[120_000:180_000].any()
    assert all(array.all() for array in arrays)


def test_packed_weights_fill_a_reserve_and_go_on_beyond_it():
    x, *weights = np.random.default_rng(0).standard_normal((4, 800, 800), np.float32) / 28
    graph = core.trace(lambda x, a, b, c: x @ a @ b @ c, [core.Spec(x.shape, x.dtype)] * 4)
    reserve = Reserve(SMALLEST_SLAB, lambda: None)
    memo = {Reserve: reserve}
    plan = Program(graph).plan(dict(enumerate(weights, 1)), memo)
    np.testing.assert_allclose(plan(x)[0], np.linalg.multi_dot([x, *weights]), atol=1e-5)
    assert Reserve not in memo and reserve.slab().memory.any()
