import asyncio
import concurrent.futures
import gc
import sys
import threading
import weakref

import pytest

from remx.engine import DeadlockError, Engine, EngineError, FnProperty, NaiveEngine, deduplicate, scheduler
from remx.errors import DTypeError, ParameterError

PATIENCE = 30


@pytest.fixture
def engine():
    with Engine(2) as engine:
        yield engine


def hold(engine, reads=(), writes=(), **options):
    """Start an operation that occupies its worker until the returned function is called."""
    started, gate = threading.Event(), threading.Event()
    engine.push(lambda: (started.set(), gate.wait(PATIENCE)), reads, writes, **options)
    assert started.wait(PATIENCE)
    return gate.set


def fail():
    raise ValueError("planned")


def meet(engine, placements):
    """Push operations that only succeed if they all run at once."""
    barrier = threading.Barrier(len(placements), timeout=PATIENCE)
    tasks = [engine.push(barrier.wait, **options) for options in placements]
    assert sorted(task.result() for task in tasks) == list(range(len(placements)))


# Order


def test_reads_overlap(engine):
    meet(engine, [{"reads": [engine.new_variable()]}] * 2)


def test_a_read_does_not_overtake_a_waiting_write(engine):
    v, log = engine.new_variable(), []
    release = hold(engine, reads=[v])
    engine.push(lambda: log.append("write"), writes=[v])
    engine.push(lambda: log.append("read"), reads=[v], prop=FnProperty.CPU_PRIORITIZED, priority=9)
    engine.push(list).result()
    assert (log, v.version) == ([], 0)
    release()
    engine.wait_for_all()
    assert (log, v.version) == (["write", "read"], 1)


def test_only_wait_to_write_waits_for_readers(engine):
    v = engine.new_variable()
    release = hold(engine, reads=[v])
    engine.wait_for_var(v, timeout=0)
    for wait in (lambda: engine.wait_to_write(v, timeout=0.01), lambda: engine.wait_for_all(timeout=0.01)):
        with pytest.raises(TimeoutError):
            wait()
    release()
    engine.wait_to_write(v)
    assert engine.pending == 0


def test_deduplicate(engine):
    a, b, c = (engine.new_variable() for _ in range(3))
    assert deduplicate([a, b, a, c], [b, b]) == ([a, c], [b])


def test_bad_pushes_are_refused_whole(engine):
    good, deleted = engine.new_variable(), engine.new_variable()
    engine.delete_variable(deleted)
    for other, error in [(deleted, EngineError), (Engine(1).new_variable(), EngineError), ("x", DTypeError)]:
        with pytest.raises(error):
            engine.push(list, [other], [good])
    with pytest.raises(DTypeError):
        engine.push(None)
    with pytest.raises(ParameterError):
        Engine(devices=["cpu(0)"]).push(list, device="cpu(1)")
    engine.wait_for_var(good, timeout=0)
    assert good.version == 0


# Queues


def test_devices_and_their_copy_and_priority_queues_have_their_own_threads():
    properties = [FnProperty.NORMAL, FnProperty.COPY_TO_GPU, FnProperty.COPY_FROM_GPU, FnProperty.GPU_PRIORITIZED]
    placements = [{"device": f"cpu({n})", "prop": prop} for n in range(3) for prop in properties]
    with Engine(1) as engine:
        meet(engine, [*placements, {"prop": FnProperty.CPU_PRIORITIZED}])


@pytest.mark.parametrize(
    ("prop", "threads", "order"),
    [
        (FnProperty.NORMAL, 2, [1, 3, 2]),
        (FnProperty.CPU_PRIORITIZED, 4, [3, 2, 1]),
        (FnProperty.GPU_PRIORITIZED, 2, [3, 2, 1]),
        (FnProperty.COPY_TO_GPU, 2, [3, 2, 1]),
    ],
)
def test_priority_orders_ready_operations(engine, prop, threads, order):
    releases, log = [hold(engine, device="cpu(1)", prop=prop) for _ in range(threads)], []
    tasks = [engine.push(lambda n=n: log.append(n), device="cpu(1)", prop=prop, priority=n) for n in (1, 3, 2)]
    releases[0]()
    concurrent.futures.wait(tasks)
    for release in releases:
        release()
    assert log == order


def test_the_run_context_has_a_stream_only_on_a_worker():
    with Engine(1, streams=lambda device: [device]) as engine:
        first, second, other = (engine.push(engine.run_context, device=device).result() for device in "aab")
        assert (first, other) == (("a", ["a"]), ("b", ["b"]))
        assert first.stream is second.stream
        inline = engine.push(engine.run_context, device="a", prop=FnProperty.ASYNC)
        assert inline.done() and inline.result() == ("a", None)


def test_a_deletion_follows_earlier_users_and_then_jumps_the_queue():
    with Engine(1) as engine:
        v, log = engine.new_variable(), []
        release = hold(engine, reads=[v])
        engine.push(lambda: log.append("queued"))
        engine.delete_variable(v, lambda: log.append("deleted"))
        assert log == []
        release()
    assert log == ["deleted", "queued"]


def test_a_callback_ends_an_operation_after_its_worker_has_moved_on():
    with Engine(1) as engine:
        variables, callbacks = [engine.new_variable() for _ in range(3)], {}
        for device, v in enumerate(variables):
            engine.push_async(lambda run, start, done: callbacks.update({run.device: done}), writes=[v], device=device)
            engine.push(list, device=device).result()
        assert engine.pending == 3
        callbacks[0]()
        callbacks[1](ValueError("late"))
        assert [v.version for v in variables] == [1, 1, 0]
        callbacks[2]()
        with pytest.raises(ValueError, match="late"):
            engine.wait_for_var(variables[1])
        with pytest.raises(EngineError, match="twice"):
            callbacks[0]()


@pytest.mark.parametrize("completes_first", [False, True])
def test_an_asynchronous_function_that_raises_is_reported(engine, completes_first):
    engine.push_async(lambda run, start, done: (completes_first and done(), fail()))
    with pytest.raises(ValueError, match="planned"):
        engine.stop()


# Errors


def test_an_error_follows_reads_and_stays_until_an_overwrite(engine):
    source, bad, derived, ran = engine.new_variable(), engine.new_variable(), engine.new_variable(), []
    engine.push(fail, [source], [bad])
    line = sys._getframe().f_lineno - 1
    engine.push(lambda: ran.append("skipped"), [bad], [bad, derived])
    engine.push(lambda: ran.append("no skip"), [derived], prop=FnProperty.NO_SKIP).exception()
    engine.wait_for_var(source)
    for v in (derived, bad, derived):
        with pytest.raises(ValueError, match="planned") as caught:
            engine.wait_for_var(v)
    assert caught.value.__notes__ == [f"in 'fail', pushed at {__file__}:{line}"]
    assert ran == ["no skip"]
    engine.push(list, writes=[bad])
    engine.wait_for_var(bad)
    with pytest.raises(ValueError, match="planned"):
        engine.throw(derived)
    engine.mark_overwritten(derived)
    engine.throw(derived)


def test_wait_for_all_raises_each_unseen_error_once(engine):
    v = engine.new_variable()
    for n in range(3):
        engine.push(lambda n=n: {}[n], writes=[v])
    engine.push(lambda: {}["writes nothing"], prop=FnProperty.ASYNC)
    with pytest.raises(KeyError, match="2"):
        engine.wait_for_var(v)
    seen = set()
    for _ in range(3):
        with pytest.raises(KeyError) as caught:
            engine.wait_for_all()
        seen.add(caught.value.args[0])
    assert seen == {0, 1, "writes nothing"}


def test_errors_beyond_the_bound_are_logged(engine, monkeypatch, caplog):
    monkeypatch.setattr(scheduler, "MAX_UNRAISED", 1)
    first, second = (engine.push(fail, prop=FnProperty.ASYNC) for _ in range(2))
    assert [record.exc_info[1] for record in caplog.records] == [first.exception()]
    assert second.exception()


def test_operators_recover_and_deletions_run_despite_errors(engine):
    v, outcomes = engine.new_variable(), [1, 0]
    operator = engine.new_operator(lambda: 1 / outcomes.pop(), writes=[v])
    first, second = engine.push_operator(operator), engine.push_operator(operator)
    engine.delete_operator(operator).result()
    assert isinstance(first.exception(), ZeroDivisionError) and (second.result(), v.version) == (1, 3)
    with pytest.raises(EngineError, match="deleted"):
        engine.push_operator(operator)
    engine.push(fail, writes=[v]).exception()
    assert engine.delete_variable(v, lambda: "freed").result() == "freed"


def test_the_naive_engine_runs_and_raises_inside_the_push():
    engine = NaiveEngine()
    assert engine.push(threading.get_ident).result(timeout=0) == threading.get_ident()
    with pytest.raises(ValueError, match="late"):
        engine.push_async(lambda run, start, done: threading.Timer(0.01, done, [ValueError("late")]).start())
    with engine.bulk(5):
        assert engine.bulk_size() == 0


# Waiting inside an operation


def test_nested_waits_need_no_spare_worker():
    with Engine(1) as engine:

        def depth(n):
            return n and 1 + engine.push(lambda: depth(n - 1)).result()

        assert depth(10) == 10


@pytest.mark.parametrize("prop", [FnProperty.NORMAL, FnProperty.ASYNC])
def test_a_wait_that_cannot_end_raises(engine, prop):
    v = engine.new_variable()
    waits = [
        lambda: engine.wait_for_var(v),
        engine.wait_for_all,
        lambda: engine.push(list, reads=[v]).result(),
        lambda: engine.push(lambda: engine.wait_for_var(v), prop=prop).result(),
    ]
    for wait in waits:
        assert isinstance(engine.push(wait, writes=[v]).exception(PATIENCE), DeadlockError)


def test_of_two_operations_that_wait_for_each_other_one_raises(engine):
    a, b, both = engine.new_variable(), engine.new_variable(), threading.Barrier(2)
    tasks = [engine.push(lambda x=x: (both.wait(), engine.wait_to_write(x)), writes=[y]) for x, y in [(a, b), (b, a)]]
    assert {type(task.exception(PATIENCE)) for task in tasks} == {DeadlockError, type(None)}


# Bulks


def test_a_bulk_is_one_write_and_other_threads_do_not_see_it(engine):
    v, log = engine.new_variable(), []
    with engine.bulk(4), concurrent.futures.ThreadPoolExecutor(1) as other:
        tasks = [engine.push(lambda n=n: log.append(n), writes=[v]) for n in range(6)]
        other.submit(engine.wait_for_all).result()
        assert (log, v.version, other.submit(engine.bulk_size).result()) == ([0, 1, 2, 3], 1, 0)
        other.submit(tasks[-1].result).result()
        engine.push(lambda: log.append(6), writes=[v])
    engine.wait_for_var(v)
    assert (log, v.version, engine.bulk_size()) == (list(range(7)), 3, 0)


def test_the_bulk_of_a_thread_that_ended_is_not_lost(engine):
    log = []
    thread = threading.Thread(target=lambda: (engine.set_bulk_size(9), engine.push(lambda: log.append(1))))
    thread.start()
    thread.join()
    engine.wait_for_all()
    assert log == [1]


# Handles


def test_a_handle_is_a_future(engine):
    v, called = engine.new_variable(), threading.Event()
    early = engine.push(lambda: "early", prop=FnProperty.ASYNC)
    release = hold(engine, writes=[v])
    late = engine.push(lambda: "late", reads=[v])
    late.add_done_callback(lambda task: called.set())
    assert not late.cancel() and not late.running()
    assert concurrent.futures.wait([early, late], timeout=0) == ({early}, {late})
    release()
    assert [task.result() for task in concurrent.futures.as_completed([early, late])].count("late") == 1
    assert called.wait(PATIENCE)


def test_a_handle_can_be_awaited(engine):
    async def main():
        return await asyncio.gather(engine.push(lambda: 7), engine.push(fail), return_exceptions=True)

    value, error = asyncio.run(main())
    assert (value, str(error)) == (7, "planned")


# Bounds and life cycle


@pytest.mark.parametrize("limit", [{"max_pending": 3}, {"max_pending_bytes": 300}])
def test_a_push_blocks_while_too_much_is_pending(limit):
    with Engine(1, **limit) as engine, concurrent.futures.ThreadPoolExecutor(1) as other:
        release = hold(engine, nbytes=100)
        pushes = [other.submit(engine.push, list, nbytes=100) for _ in range(3)]
        pushes[1].result()
        assert not concurrent.futures.wait(pushes[2:], timeout=0.1).done
        release()
        assert pushes[2].result().result() == []
        assert len(engine.push(lambda: [engine.push(list, nbytes=100) for _ in range(9)]).result(PATIENCE)) == 9


def test_a_finished_operation_keeps_nothing_alive(engine):
    payload = threading.Event()
    reference, task = weakref.ref(payload), engine.push(payload.set, writes=[engine.new_variable()])
    del payload
    task.result()
    assert reference() is None


def test_finalizers_may_delete_variables_at_any_moment(engine):
    freed, shared = [], engine.new_variable()

    class Owner:
        def __init__(self):
            self.variable, self.cycle = engine.new_variable(), self
            engine.push(list, [shared], [self.variable])

        def __del__(self):
            engine.delete_variable(self.variable, lambda: freed.append(1))

    for _ in range(2000):
        Owner()
    while len(freed) < 2000:  # `collect` does nothing while a worker is in the middle of a collection
        gc.collect()
        engine.wait_for_all()
    assert len(freed) == 2000


def test_stop_start_and_shutdown():
    engine = Engine(1)
    v = engine.new_variable()
    worker = engine.push(threading.current_thread, writes=[v]).result()
    engine.stop()
    assert not worker.is_alive()
    with pytest.raises(EngineError, match="stopped"):
        engine.push(list)
    engine.start()
    release = hold(engine, writes=[v])
    skipped, deletion = engine.push(fail, writes=[v]), engine.delete_variable(v, lambda: "freed")
    engine.notify_shutdown()
    release()
    engine.wait_for_all()
    assert "shut down" in str(skipped.exception()) and deletion.result() == "freed"
