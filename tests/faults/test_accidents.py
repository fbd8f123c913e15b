"""After a kill, a full disk, a fork, Ctrl-C or a failed allocation, files are whole and the next call works."""

import signal

import pytest

from remx import nd

FULL_DISK = """
def with_room_for(count, write):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (count, resource.RLIM_INFINITY))
    try:
        write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
"""
COMPILED_CALL = "assert nd.relu(nd.full((9, 9), 2) * 3).sum().asscalar() == 486"
SLOW_OPERATOR = """
entered, leave = threading.Event(), threading.Event()

class Slow(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        entered.set()
        leave.wait(30)
        self.assign(out_data[0], req[0], -in_data[0])

@mx.operator.register("slow")
class SlowProp(mx.operator.CustomOpProp):
    def create_operator(self, *_):
        return Slow()

def slow():
    return nd.Custom(nd.ones(1), op_type="slow").asscalar()
"""


def test_every_way_to_save_keeps_the_earlier_file_on_a_full_disk(in_new_process):
    in_new_process(
        FULL_DISK
        + """
from pathlib import Path
net = mx.gluon.nn.Dense(40, in_units=40)
net.initialize()
net.hybridize()
trainer = mx.gluon.Trainer(net.collect_params(), "adam")
with mx.autograd.record():
    y = net(nd.ones((1, 40)))
y.backward()
trainer.step(1)
graph = net(mx.sym.var("data"))
savers = [
    lambda path: nd.save(path, y), lambda path: mx.npx.save(path, mx.np.ones(99)), graph.save, net.save_parameters,
    net.collect_params().save, trainer.save_states, net.export,
    lambda path: mx.model.save_checkpoint(path, 0, graph, {"y": y}, {}),
]
for save in savers:
    save("größe")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    with pytest.raises(OSError, match="größe"):
        with_room_for(50, lambda: save("größe"))
    assert {file: file.read_bytes() for file in Path().iterdir()} == before
"""
    )


def test_a_kill_during_a_save_keeps_the_earlier_file(in_new_process, tmp_path):
    nd.save(tmp_path / "weights", nd.ones(2))
    program = "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)\nnd.save('weights', nd.zeros(99_999))"
    in_new_process(program, status=-signal.SIGKILL)
    assert nd.load(tmp_path / "weights")[0].asnumpy().tolist() == [1, 1]


def test_a_kill_or_a_full_disk_during_a_cache_write_only_costs_time(in_new_process):
    settings = {"REMX_CACHE_DIR": "cache", "REMX_COMPILE": "always"}
    kill = "os.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)\n"
    in_new_process(kill + COMPILED_CALL, status=-signal.SIGKILL, **settings)
    in_new_process(f"{FULL_DISK}\nwith_room_for(200, lambda: exec({COMPILED_CALL!r}))\n{COMPILED_CALL}", **settings)


def test_work_goes_on_after_an_allocation_fails(in_new_process):
    in_new_process(f"""
        {COMPILED_CALL}
        column, row = nd.ones((40_000, 1)), nd.ones((1, 40_000))
        inner = mx.sym.sort(mx.sym.broadcast_add(mx.sym.var("column"), mx.sym.var("row"))).sum()
        nd.dot(row, column).wait_to_read()
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 10**9, resource.RLIM_INFINITY))
        calls = [lambda: nd.ones((40_000, 40_000)), lambda: column + row, lambda: nd.dot(column, row)]
        for call in [*calls, lambda: inner.eval(column=column, row=row)[0]]:
            with pytest.raises(MemoryError):
                call().wait_to_read()
            assert nd.dot(row, column).asscalar() == 40_000
        nd.waitall()
    """)


def test_a_fork_beside_a_running_operator_and_an_unread_error(in_new_process):
    in_new_process(
        SLOW_OPERATOR
        + """
engine = mx.engine.get()
failed, results = engine.new_variable(), []
engine.push(lambda: 1 / 0, writes=[failed])
thread = threading.Thread(target=lambda: results.append(slow()))
thread.start()
entered.wait()
if os.fork() == 0:
    leave.set()
    os._exit(int(slow() != -1 or nd.random.uniform(1, 2).asscalar() < 1))
assert os.wait()[1] == 0
leave.set()
thread.join()
assert results == [-1]
with pytest.raises(ZeroDivisionError):
    engine.wait_for_var(failed)
"""
    )


def test_ctrl_c_ends_a_running_operator(in_new_process):
    in_new_process(
        SLOW_OPERATOR
        + """
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=lambda: entered.wait() and os.kill(os.getpid(), signal.SIGINT)).start()
with pytest.raises(KeyboardInterrupt):
    slow()
leave.set()
assert slow() == -1
"""
    )


def test_a_refused_draw_leaves_later_ones_alone():
    with pytest.raises(ValueError, match="normal"):
        nd.random.normal(scale=-1, shape=3).wait_to_read()
    assert nd.random.uniform(5, 6).asscalar() >= 5


def test_records_and_their_index_stay_a_pair_on_a_full_disk(in_new_process):
    in_new_process(
        FULL_DISK
        + """
def save(keys):
    with mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "w", str) as writer:
        for key in keys:
            writer.write_idx(key, key[:1].encode())

save("ab")
for length in (200, 20_000):  # the index overflows as it is closed, or before
    with pytest.raises(OSError, match="a.idx"):
        with_room_for(100, lambda: save(["c" * length]))
    assert mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "r", str).read_idx("a") == b"a"
    assert sorted(os.listdir()) == ["a.idx", "a.rec"]
"""
    )


def test_a_child_that_ends_leaves_its_parents_unfinished_file_alone(in_new_process):
    in_new_process("""
        writer = mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "w")
        writer.write_idx(0, b"before")
        if os.fork() == 0:
            raise SystemExit
        assert os.wait()[1] == 0
        writer.write_idx(1, b"after")
        writer.close()
        reader = mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "r")
        assert (reader.keys, list(iter(reader.read, None))) == ([0, 1], [b"before", b"after"])
    """)


SHORT_OF_MEMORY = """
def fails_and_is_repeated(change):
    with open("/proc/self/statm") as sizes:
        used = int(sizes.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (8 << 20), resource.RLIM_INFINITY))
    with pytest.raises(MemoryError):
        change()
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    change()

weight = mx.gluon.Parameter("weight", "null", (20 << 20,))
weight.initialize("ones")

fails_and_is_repeated(lambda: setattr(weight, "grad_req", "write"))
assert weight.grad().shape == weight.shape

with mx.autograd.record():
    loss = nd.square(weight.data()).sum()
first = weight.data()[:1]
fails_and_is_repeated(lambda: first.__setitem__(0, 7))
loss.backward()
assert weight.grad()[0].asscalar() == 2

fails_and_is_repeated(lambda: weight.cast("float64"))
assert weight.data().dtype == np.float64
"""


def test_a_change_that_found_no_memory_can_be_repeated(in_new_process):
    in_new_process(SHORT_OF_MEMORY)
