import pickle
import struct

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import remx as mx
from remx.errors import FormatError, ParameterError, ShapeError
from remx.formats.images import decode_image, encode_image

FIVE = np.arange(5)
PADDED = [[([0, 1, 2], 0), ([3, 4, 0], 1)]] * 3
ROLLED = [[([0, 1, 2], 0)], [([3, 4, 0], 0), ([1, 2, 3], 0)], [([4, 0, 1], 0), ([2, 3, 4], 0)]]
WRAPPED = [[([0, 1, 2], 0), ([3, 4, 0], 1)], [([1, 2, 3], 0), ([4, 0, 1], 2)], [([2, 3, 4], 0)]]


def passes(iterator, count=3):
    found = []
    for _ in range(count):
        found.append([(batch.label[0].asnumpy().tolist(), batch.pad) for batch in iterator])
        iterator.reset()
    return found


def labels_of(one_pass):
    return [label for labels, pad in one_pass for label in labels[: len(labels) - pad]]


@pytest.mark.parametrize(("ending", "expected"), [("pad", PADDED), ("discard", [ROLLED[0]] * 3), ("roll_over", ROLLED)])
def test_how_a_pass_ends(ending, expected, pack, ramp):
    assert passes(mx.io.NDArrayIter(FIVE, FIVE, 3, last_batch_handle=ending)) == expected
    images = mx.image.ImageIter(3, (3, 4, 4), path_imgrec=pack(ramp, range(5)), last_batch_handle=ending)
    assert passes(images) == expected


@pytest.mark.parametrize(("round_batch", "expected"), [(True, WRAPPED), ("0", PADDED)])
def test_how_a_pass_over_a_file_ends(round_batch, expected, tmp_path, pack, ramp):
    np.savetxt(path := tmp_path / "a.csv", FIVE)
    shared = {"batch_size": 3, "round_batch": round_batch}
    assert passes(mx.io.CSVIter(data_csv=path, label_csv=path, data_shape="(1,)", **shared)) == expected
    assert passes(mx.io.ImageRecordIter(path_imgrec=pack(ramp, range(5)), data_shape=(3, 4, 4), **shared)) == expected


@pytest.mark.parametrize(("first", "dtype"), [(0, np.float32), (2**24, np.int64), (-(2**53) - 9, np.int64)])
def test_integer_labels_stay_exact(first, dtype):
    iterator = mx.io.NDArrayIter(FIVE * 1.0, FIVE + first, 5)
    assert_array_equal(iterator.next().label[0].asnumpy(), (FIVE + first).astype(dtype), strict=True)
    assert (iterator.provide_data[0].dtype, iterator.provide_label[0].dtype) == (np.float32, dtype)


def test_shuffling_keeps_pairs_and_differs_between_passes():
    np.random.seed(0)
    iterator = mx.io.NDArrayIter({"b": np.arange(50), "a": -np.arange(50)}, np.arange(50), 7, shuffle=True)
    first, second = map(labels_of, passes(iterator, 2))
    assert first != second and sorted(first) == sorted(second) == list(range(50))
    batch = iterator.next()
    assert [name for name, _ in iterator.provide_data] == ["a", "b"]
    assert_array_equal(-batch.data[0].asnumpy(), batch.label[0].asnumpy())


def test_layouts_and_mismatched_arrays():
    table = np.arange(12).reshape(3, 4)
    assert_array_equal(mx.io.NDArrayIter(table, batch_size=2, layout="TN").next().data[0].asnumpy(), table[:, :2])
    with pytest.raises(ShapeError, match=r"softmax_label \(3, 4\)"):
        mx.io.NDArrayIter(FIVE, table)
    with pytest.warns(UserWarning, match=r"softmax_label \(5,\)"):
        assert len(list(mx.io.NDArrayIter(table, FIVE))) == 3


def test_sparse_batches(tmp_path):
    pytest.importorskip("remx.ndarray.sparse")
    (tmp_path / "a.svm").write_text("1 0:2 2:3\n-1\n4 1:5\n")
    table = np.float32([[2, 0, 3], [0, 0, 0], [0, 5, 0]])
    from_file = mx.io.LibSVMIter(data_libsvm=tmp_path / "a.svm", data_shape=(3,), batch_size=3)
    in_memory = mx.io.NDArrayIter(scipy.sparse.coo_matrix(table), np.array([1, -1, 4]), 3, last_batch_handle="discard")
    for batch in (from_file.next(), in_memory.next()):
        assert batch.data[0].stype == "csr" and batch.label[0].asnumpy().tolist() == [1, -1, 4]
        assert_array_equal(batch.data[0].asnumpy(), table)


def test_mnist(tmp_path):
    (tmp_path / "x").write_bytes(struct.pack(">4I", 0x803, 5, 1, 2) + bytes([128] * 10))
    (tmp_path / "y").write_bytes(struct.pack(">2I", 0x801, 5) + bytes(range(5)))
    iterator = mx.io.MNISTIter(image=tmp_path / "x", label=tmp_path / "y", batch_size=2, shuffle=False)
    assert passes(iterator, 1) == [[([0, 1], 0), ([2, 3], 0)]]
    assert iterator.next().data[0].asnumpy().tolist() == [[[[0.5, 0.5]]]] * 2


def test_wrappers():
    assert passes(mx.io.PrefetchingIter(mx.io.NDArrayIter(FIVE, FIVE, 3))) == PADDED
    assert passes(mx.io.ResizeIter(mx.io.NDArrayIter(FIVE, FIVE, 3), 3), 1) == [PADDED[0] + PADDED[0][:1]]


def test_parts_cover_the_records_once(pack, ramp):
    options = {"path_imgrec": pack(ramp, range(11)), "data_shape": (3, 2, 2), "batch_size": 2, "shuffle": True}
    parts = [passes(mx.io.ImageRecordIter(num_parts=3, part_index=part, **options), 1)[0] for part in range(3)]
    assert sorted(label for part in parts for label in labels_of(part)) == list(range(11))
    with pytest.raises(ParameterError, match="part"):
        mx.io.ImageRecordIter(num_parts=3, part_index=3, **options)


@pytest.mark.parametrize(
    ("options", "expect"),
    [
        ({}, lambda center: center),
        ({"mirror": True}, lambda center: center[:, ::-1]),
        ({"mean_r": 1, "mean_b": 3, "std_g": 4, "scale": 0.5}, lambda center: (center - [1, 0, 3]) / [2, 8, 2]),
        ({"dtype": "uint8", "mean_r": 9}, lambda center: center),
        ({"dtype": "int8", "mean_b": 10.6}, lambda center: center - [0, 0, 11]),
        ({"mean_img": "mean.bin"}, lambda center: center * 0),
        ({"rotate": 180}, lambda center: center[::-1, ::-1] + [40, 40, 0]),
    ],
)
def test_pixels_of_packed_images(options, expect, pack, ramp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    iterator = mx.io.ImageRecordIter(path_imgrec=pack(ramp, [0]), data_shape=(3, 4, 5), batch_size=1, **options)
    assert_allclose(iterator.next().data[0].asnumpy()[0].transpose(1, 2, 0), expect(ramp[1:5, 2:7]))


def test_augmentation_depends_on_the_seed_alone(pack, ramp):
    options = {"path_imgrec": pack(ramp, range(8)), "data_shape": (3, 5, 5), "batch_size": 2, "rand_mirror": True}
    options |= {"random_resized_crop": True, "min_random_area": 0.3, "max_rotate_angle": 20, "inter_method": 10}
    options |= {"brightness": 0.3, "contrast": 0.3, "saturation": 0.3, "random_h": 20, "pca_noise": 0.1, "pad": 1}

    def run(**more):
        return np.concatenate([batch.data[0].asnumpy() for batch in mx.io.ImageRecordIter(**options, **more)])

    first = run(seed_aug=1, preprocess_threads=1)
    assert_array_equal(first, run(seed_aug=1, preprocess_threads=3))
    assert len(np.unique(np.concatenate([first, run(seed_aug=2)]), axis=0)) == 16


def packed_as(path, contents):
    with mx.recordio.MXRecordIO(path, "w") as writer:
        for key, content in enumerate(contents):
            writer.write(mx.recordio.pack((0, key, key, 0), content))
    return path


def small_jpegs():
    return [encode_image(image, ".jpg", 90) for image in np.random.default_rng(0).integers(0, 256, (9, 12, 14, 3))]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rand_crop": True, "rand_mirror": True, "mean_g": 3, "max_random_contrast": 0.2},
        {"pad": 3, "fill_value": 7, "rand_crop": True, "mirror": True, "data_shape": (3, 14, 14), "dtype": "uint8"},
        {"rand_crop": True, "data_shape": (3, 14, 14)},
        {"rand_crop": True, "resize": 20},
        {"rand_mirror": True, "brightness": 0.3, "preprocess_threads": 1},
    ],
)
def test_small_jpegs_taken_together_give_what_their_pixels_do_one_by_one(options, tmp_path):
    lossless = [encode_image(decode_image(content), ".png", 1) for content in small_jpegs()]
    paths = packed_as(tmp_path / "jpeg.rec", small_jpegs()), packed_as(tmp_path / "png.rec", lossless)
    options = {"data_shape": (3, 8, 9), "batch_size": 5, "shuffle": True} | options
    for got, want in zip(*(mx.io.ImageRecordIter(path_imgrec=path, **options) for path in paths), strict=True):
        assert_array_equal(got.data[0].asnumpy(), want.data[0].asnumpy(), strict=True)
        assert_array_equal(got.label[0].asnumpy(), want.label[0].asnumpy(), strict=True)


def test_an_iterator_is_pickled_between_epochs(tmp_path):
    path = packed_as(tmp_path / "a.rec", small_jpegs())
    iterator = mx.io.ImageRecordIter(path_imgrec=path, data_shape=(3, 8, 8), batch_size=3, rand_crop=True)
    assert len(list(iterator)) == 3
    iterator.reset()
    for got, want in zip(pickle.loads(pickle.dumps(iterator)), iterator, strict=True):
        assert_array_equal(got.data[0].asnumpy(), want.data[0].asnumpy())


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
def test_a_damaged_jpeg_among_its_like_is_named(ending, tmp_path):
    first, second, *_ = small_jpegs()
    path = packed_as(tmp_path / "a.rec", [first, second[:200] + ending])
    with pytest.raises(FormatError, match=r"a\.rec, record at byte [1-9]"):
        mx.io.ImageRecordIter(path_imgrec=path, data_shape=(3, 8, 8), batch_size=2).next()


def test_a_damaged_image_is_named_and_the_rest_still_comes(pack, ramp):
    path = pack(ramp, range(2))
    path.write_bytes(path.read_bytes().replace(b"PNG", b"???", 1))
    for make in (mx.io.ImageRecordIter, mx.image.ImageIter):
        iterator = make(path_imgrec=path, data_shape=(3, 4, 4), batch_size=1)
        with pytest.raises(FormatError, match="a.rec, record at byte 0"):
            iterator.next()
        assert iterator.next().label[0].asnumpy().tolist() == [1]


def test_options_are_checked(pack, ramp):
    options = {"path_imgrec": pack(ramp, [0]), "data_shape": (3, 4, 4)}
    with pytest.raises(ParameterError, match="'batch_size' is required"):
        mx.io.ImageRecordIter(**options)
    with pytest.warns(UserWarning, match="rand_miror"):
        mx.io.ImageRecordIter(batch_size=1, rand_miror=True, **options)
    options["path_imgrec"].with_suffix(".idx").write_text("")
    with pytest.raises(FormatError, match="index is empty"):
        mx.io.ImageRecordIter(batch_size=1, path_imgidx=options["path_imgrec"].with_suffix(".idx"), **options)


def test_boxes_follow_their_objects(pack):
    image = np.zeros((60, 80, 3), np.uint8)
    image[12:36, 8:40] = 255
    shared = {"path_imgrec": pack(image, [[2, 5, 7, 0.1, 0.2, 0.5, 0.6]] * 12), "data_shape": (3, 64, 64)}
    chances = {"rand_crop_prob": 0.7, "rand_pad_prob": 0.7, "rand_mirror_prob": 0.5, "min_crop_scales": 0.5}
    native = mx.io.ImageDetRecordIter(batch_size=12, max_pad_scale=2, fill_value=0, **chances, **shared).next()
    python = mx.image.ImageDetIter(12, rand_crop=0.7, rand_pad=0.7, rand_mirror=True, pad_val=0, **shared).next()
    assert native.label[0].asnumpy()[0, :7].tolist() == [3, 64, 64, 7, 2, 5, 7]
    for batch, boxes in ((native, native.label[0].asnumpy()[:, 7:]), (python, python.label[0].asnumpy()[:, 0, 1:])):
        assert len(np.unique(boxes, axis=0)) > 4
        for planes, box in zip(batch.data[0].asnumpy(), boxes, strict=True):
            y, x = np.nonzero(planes[0] > 127)
            assert_allclose(box * 64, [x.min(), y.min(), x.max() + 1, y.max() + 1], atol=1.5)
