"""Finding a model's files, calling it, sharing it and timing it."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import remx
from remx import nd, sym
from remx.errors import DTypeError, FileError, FormatError, GraphError, ParameterError, ShapeError

IMAGES = np.random.default_rng(0).random((2, 3, 4, 5), np.float32)


@pytest.mark.parametrize(
    "name, options, epoch",
    [("net", {}, 10), ("net-symbol.json", {}, 10), (".", {}, 10), ("net-0002.params", {}, 2), ("net", {"epoch": 2}, 2)],
)
def test_every_way_to_name_a_model(saved, name, options, epoch):
    prefix, expected = saved
    model = remx.load(prefix.parent / name, **options)
    assert (model.input_names, model.label_names, model.output_names) == (["data"], ["out_label"], ["out_output"])
    assert_allclose(model(IMAGES), expected(IMAGES, epoch), rtol=1e-5)


def test_inputs_of_any_form_give_results_of_the_callers_own(saved):
    model, want = remx.load(saved[0]), saved[1](IMAGES)
    forms = [
        IMAGES,
        IMAGES,
        IMAGES.astype(float),
        IMAGES.astype(">f4"),
        np.asfortranarray(IMAGES),
        IMAGES.tolist(),
        nd.array(IMAGES),
    ]
    results = [
        *map(model, forms),
        model(data=IMAGES),
        model(IMAGES, np.ones(2)),
        pickle.loads(pickle.dumps(model))(IMAGES),
    ]
    model(IMAGES * 0)
    for result in results:
        assert result.dtype == np.float32
        assert_allclose(result, want, rtol=1e-5)


def test_inner_layers_as_outputs(saved):
    means, scores = remx.load(saved[0], outputs=["means", "fc_output"])(IMAGES)
    assert_allclose(means, IMAGES.mean((2, 3), keepdims=True), rtol=1e-5)
    assert scores.shape == (2, 4)


def test_a_label_that_every_output_needs_is_an_input():
    assert remx.load(sym.var("noise") + sym.var("label")).input_names == ["noise", "label"]


def test_random_operators_draw_on_each_call():
    model = remx.load(sym.Dropout(sym.var("x"), mode="always"))
    assert (model(np.ones(100)) != model(np.ones(100))).any()


def test_eight_threads_share_a_model_over_more_sizes_than_it_keeps(saved, monkeypatch):
    monkeypatch.setattr("remx.inference.model._MAX_SIZES", 4)
    model = remx.load(saved[0])

    def work(seed):
        random = np.random.default_rng(seed)
        for _ in range(25):
            images = random.random((1, 3, 4, random.integers(2, 9)), np.float32)
            assert_allclose(model(images), saved[1](images), rtol=1e-5)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert len(model._plans) <= 4 + 8


def test_chains_and_timings(saved):
    model = remx.load(saved[0])
    assert model.execution_chains == [["means", "fc", "out"]]
    with pytest.raises(GraphError, match="call the model first"):
        model.benchmark(0, 1)
    model(IMAGES)
    assert {"means", "fc"} <= {layer for chain in model.execution_chains for layer in chain}
    assert len(model.benchmark(1, 2)) == 1
    times, steps = model.benchmark(1, 2, run_individual=True), model.profile()
    assert len(times) == 1 + len(steps) > 2
    assert min(times) > 0
    with pytest.raises(ParameterError):
        model.benchmark(0, 0)


@pytest.mark.parametrize(
    "error, message, call",
    [
        (FileError, "absent-symbol.json", lambda prefix: remx.load(prefix.parent / "absent")),
        (FileError, "net-0003.params", lambda prefix: remx.load(prefix, epoch=3)),
        (FormatError, "not an array file", lambda prefix: remx.load(prefix, f"{prefix}-symbol.json")),
        (GraphError, "needs weights .*: fc_weight", lambda prefix: remx.load(prefix, {"other": IMAGES})),
        (GraphError, "no layer 'fc2'", lambda prefix: remx.load(prefix, outputs="fc2")),
        (ParameterError, "precision", lambda prefix: remx.load(prefix, precision="half")),
        (ShapeError, r"0010.params.*\(2, 2, 4, 5\).*'fc'", lambda prefix: remx.load(prefix)(IMAGES[:, :2])),
        (GraphError, "no input 'image'", lambda prefix: remx.load(prefix)(image=IMAGES)),
        (GraphError, "'data' is missing", lambda prefix: remx.load(prefix)()),
        (GraphError, "'data' is given twice", lambda prefix: remx.load(prefix)(IMAGES, data=IMAGES)),
        (GraphError, "given 3 arrays", lambda prefix: remx.load(prefix)(IMAGES, IMAGES, IMAGES)),
        (DTypeError, "real numbers", lambda prefix: remx.load(prefix)("cat.jpg")),
    ],
)
def test_mistakes_are_named(saved, error, message, call):
    with pytest.raises(error, match=message):
        call(saved[0])


@pytest.mark.parametrize("form", [scipy.sparse.csr_matrix, scipy.sparse.coo_array, nd.sparse.csr_matrix])
def test_a_sparse_input_is_never_made_dense(form, tmp_path):
    extent = 200_000  # the dense input would take 160 GB
    weight = np.random.default_rng(0).random((2, extent), np.float32)
    graph = sym.sqrt(sym.FullyConnected(sym.var("data"), num_hidden=2, no_bias=True, name="fc"))
    remx.model.save_checkpoint(str(tmp_path / "wide"), 0, graph, {"fc_weight": nd.array(weight)}, {})
    model, matrix = remx.load(tmp_path / "wide"), scipy.sparse.eye(extent, format="csr")[::-1] * 3
    for rows in (matrix, matrix[:2]):
        assert_allclose(model(form(rows)), np.sqrt(rows @ weight.T), rtol=1e-6)
    assert_allclose(model(matrix[:2].toarray()), model(matrix[:2]), rtol=1e-4)


def test_large_weights_outlast_their_file_and_need_no_arrays(tmp_path):
    weight = np.random.default_rng(0).standard_normal((1100, 1000), np.float32)
    sym.FullyConnected(sym.var("data"), num_hidden=1100, no_bias=True, name="fc").save(tmp_path / "big-symbol.json")
    nd.save(tmp_path / "big-0000.params", {"arg:fc_weight": nd.array(weight)})
    program = """
import sys, numpy, remx
model = remx.load("big")
open("big-0000.params", "wb").close()
numpy.save("result.npy", model(numpy.ones((40, 1000), "float32")))
assert not {"remx.ndarray", "remx.engine"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert_allclose(np.load(tmp_path / "result.npy"), np.tile(weight.sum(1), (40, 1)), atol=1e-3)
