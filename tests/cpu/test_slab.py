import sys

import numpy as np
import pytest

from remx.backends.cpu.slab import SMALLEST_SLAB, Slab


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
