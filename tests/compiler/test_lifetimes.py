import gc
import threading
import weakref

import numpy as np
import pytest

from remx import core
from remx.compiler import Options, Program
from remx.core.sources import Constant


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def normalized(x):
    ones = core.constant(np.ones((1, x.shape[-1]), np.float32))
    return core.Normalize((0,), 1e-5).apply(x, ones, ones)


def test_a_graph_that_is_compiled_for_training_is_freed_without_the_collector(no_collector):
    value = np.ones(8, np.float32)
    shift, alive = Constant(value)(), weakref.ref(value)
    x = core.placeholder((4, 8), core.float32)
    graph = core.Graph([x], [normalized(x + shift)[0] * x])
    derivative = Program(graph, Options(always_compile=True)).derivative((True,))
    assert derivative.forward.run(np.ones((4, 8), np.float32))[0].shape == (4, 8)
    del value, shift, x, graph, derivative
    assert alive() is None


def test_a_later_output_is_one_tensor_for_as_long_as_it_is_held():
    node = normalized(core.placeholder((4, 8), core.float32))[0].node
    mean = node.outputs[1]
    assert node.outputs[1] is mean and mean.node is node
    assert [output.shape for output in node.outputs] == [(4, 8), (1, 8), (1, 8)]


def test_a_node_may_have_no_output():
    assert core.HostCall("nothing", print, ()).apply(core.placeholder((), core.float32)) == ()


def test_a_very_deep_graph_is_freed_on_another_thread():
    def build_and_drop():
        x = Constant(values.pop())()
        for _ in range(100_000):
            x = -x

    values = [np.ones(2, np.float32)]
    alive, thread = weakref.ref(values[0]), threading.Thread(target=build_and_drop)
    thread.start()
    thread.join()
    assert alive() is None
