import gzip
import io
import json
import os
import struct
import tarfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from remx.core.dtypes import from_code
from remx.core.sparse_format import CsrParts, RowSparseParts
from remx.errors import FileError, FormatError
from remx.formats import datasets, npy
from remx.formats.arrays import read_arrays, write_arrays
from remx.formats.files import read_unzipped, writing

CSR = CsrParts((2, 4), np.float32([1, 2, 3]), np.int64([0, 3, 1]), np.int64([0, 2, 3]))
ROWS = RowSparseParts((5, 2), np.float32([[1, 2], [3, 4]]), np.int64([1, 4]))


def saved(write, *arguments):
    stream = io.BytesIO()
    write(stream, *arguments)
    return stream.getvalue()


@pytest.mark.parametrize("write", [write_arrays, npy.write_npz])
def test_every_type_and_shape_comes_back(write):
    shapes = [(), (0, 3), (2, 3), (1,) * 9]
    arrays = {f"größe {c} {s}": np.full(s, c % 5).astype(from_code(c)) for c in range(13) for s in shapes}
    arrays["strided"] = np.arange(12.0).reshape(3, 4).T[::-1]
    loaded = read_arrays(saved(write, arrays))
    assert list(loaded) == list(arrays)
    for name, array in arrays.items():
        assert_array_equal(loaded[name], array, strict=True)


@pytest.mark.parametrize("write", [write_arrays, npy.write_npz])
@pytest.mark.parametrize("parts", [CSR, ROWS])
def test_sparse_arrays_come_back(write, parts):
    loaded = read_arrays(saved(write, {"w": parts}))["w"]
    assert type(loaded) is type(parts)
    np.testing.assert_equal(vars(loaded), vars(parts))


@pytest.mark.parametrize(
    "head",
    [
        struct.pack("<3I", 2, 1, 2),
        struct.pack("<II2q", 0xF993FAC8, 2, 1, 2),
        struct.pack("<IiI2q", 0xF993FAC9, 0, 2, 1, 2),
        struct.pack("<IiI2q", 0xF993FACA, 0, 2, 1, 2),
    ],
    ids=["V0", "V1", "V2", "V3"],
)
def test_each_layout_loads_though_saved_from_a_gpu(head):
    content = struct.pack("<3Q", 0x112, 0, 1) + head + struct.pack("<3i2fQ", 2, 7, 0, 1.5, -2, 0)
    assert read_arrays(content)[0].tolist() == [[1.5, -2]]


def test_numpy_and_remx_read_each_other():
    array = np.asfortranarray(np.arange(6, dtype=">i4").reshape(2, 3))
    assert_array_equal(read_arrays(saved(np.save, array))[0], array)
    assert_array_equal(read_arrays(saved(np.savez_compressed, array))["arr_0"], array)
    assert_array_equal(np.load(io.BytesIO(saved(npy.write_npy, array))), array)
    assert_array_equal(np.load(io.BytesIO(saved(npy.write_npz, {"a": array})))["a"], array)


def test_every_truncation_is_refused():
    content = saved(write_arrays, {"a": np.ones(3), "b": CSR, "c": ROWS})
    for length in range(len(content)):
        with pytest.raises(FormatError):
            read_arrays(content[:length])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.example/spec/v1", "LFS"),
        (struct.pack("<3QIiIq3i", 0x112, 0, 1, 0xF993FAC9, 0, 1, 2**40, 1, 0, 0), "truncated"),
        (saved(np.save, np.array([{}])), "plain numbers"),
        (saved(write_arrays, [CSR]).replace(np.int64([0, 3, 1]).tobytes(), np.int64([0, 9, 1]).tobytes()), "column"),
    ],
)
def test_an_error_names_its_cause(content, cause):
    with pytest.raises(FormatError, match=cause):
        read_arrays(content)


def test_a_failed_save_keeps_the_earlier_file(tmp_path):
    path = tmp_path / "模型 1.params"
    write_arrays(path, [np.ones(2)])
    with pytest.raises(FileError, match="No space"), writing(path) as stream:
        stream.write(b"half")
        raise OSError(28, "No space left on device")
    assert read_arrays(path)[0].tolist() == [1, 1]
    assert os.listdir(tmp_path) == [path.name]


def test_unpacking_stops_at_its_limit():
    with pytest.raises(FormatError, match="limit"):
        read_unzipped(gzip.compress(bytes(1000)), 999)


def test_mnist_and_cifar(tmp_path):
    images = struct.pack(">4I", 0x803, 2, 1, 3) + bytes(range(6))
    pixels, labels = datasets.read_mnist(gzip.compress(images), struct.pack(">2I2B", 0x801, 2, 7, 9))
    assert (pixels.tolist(), labels.tolist()) == ([[[0, 1, 2]], [[3, 4, 5]]], [7, 9])
    with pytest.raises(FormatError, match="2 images but"):
        datasets.read_mnist(images, struct.pack(">2IB", 0x801, 1, 7))
    (tmp_path / "a.bin").write_bytes(bytes([4] + [1] * 1024 + [2] * 1024 + [3] * 1024))
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "a.bin", "folder/a.bin")
    pixels, labels = datasets.parse_cifar(*datasets.read_tar_members(tmp_path / "a.tar.gz", ["a.bin"]), 1, "a")
    assert (pixels[0, 5, 6].tolist(), labels.tolist()) == ([1, 2, 3], [[4]])


def test_real_files_read_as_their_index_says(corpus):
    index = json.loads((corpus / "files" / "index.json").read_text())
    files = {name: entry["arrays"] for name, entry in index.items() if "arrays" in entry}
    assert len(files) >= 8
    for name, expected in files.items():
        loaded = read_arrays(corpus / "files" / name)
        assert len(loaded) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            array, facts = loaded[key], expected[key]
            values = array if isinstance(array, np.ndarray) else array.data
            found = list(array.shape), values.dtype.name, getattr(array, "stype", "default")
            assert found == (facts["shape"], facts["dtype"], facts["stype"])
            assert values.sum(dtype=np.float64) == pytest.approx(facts["sum"], abs=1e-6)


def test_real_models_have_a_variable_for_each_weight(corpus):
    from remx.formats.symbol_json import read_graph

    for folder in (corpus / "models").iterdir():
        names = {node.name for node in read_graph(folder / "model-symbol.json").nodes}
        weights = [key[4:] for key in read_arrays(folder / "model-0000.params") if key.startswith("arg:")]
        assert names & set(weights), folder.name


def large_arrays():
    """Enough for a file that is read whole. Those after the odd one do not lie at multiples of their element's size."""
    random = np.random.default_rng(0)
    sizes = {"first": 1 << 20, "tiny": 3, "second": 70_001}
    arrays = {name: random.random(size, np.float32) for name, size in sizes.items()}
    arrays |= {"flags": random.random(99_999) < 0.5, "shifted": random.random(600_000), "last": arrays["second"] + 1}
    return arrays | {"empty": np.zeros((0, 3), np.float32)}


@pytest.mark.parametrize("kept", large_arrays())
def test_an_array_of_a_large_file_outlasts_the_file_and_its_neighbours(tmp_path, kept):
    path, arrays = tmp_path / "large.params", large_arrays()
    write_arrays(path, arrays | {"sparse": CSR})
    loaded = read_arrays(path)
    assert_array_equal(loaded["sparse"].indices, CSR.indices)
    view = loaded[kept][1:]
    del loaded
    path.write_bytes(b"shorter")
    assert view.flags.aligned and view.flags.writeable
    assert_array_equal(view, arrays[kept][1:], strict=True)


@pytest.mark.parametrize("missing", [1, 200, 300_000, 5_000_000])
def test_a_large_file_that_is_cut_short_is_refused(tmp_path, missing):
    (path := tmp_path / "large.params").write_bytes(saved(write_arrays, large_arrays())[:-missing])
    with pytest.raises(FormatError, match=r"large\.params, byte \d+: the file is truncated"):
        read_arrays(path)
