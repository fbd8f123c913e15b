import colorsys
import inspect
import json
import os
import subprocess
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import remx as mx
from remx.cli import main
from remx.errors import MXNetError


def test_reading_and_cropping(ramp, tmp_path):
    Image.fromarray(ramp).save(path := tmp_path / "猫 1.png")
    image = mx.image.imread(path)
    assert_array_equal(image.asnumpy(), ramp, strict=True)
    assert_array_equal(mx.image.imdecode(path.read_bytes(), to_rgb=False).asnumpy(), ramp[..., ::-1])
    part, (x, y, width, height) = mx.image.random_crop(image, (4, 3))
    assert_array_equal(part.asnumpy(), ramp[y : y + 3, x : x + 4])
    assert mx.image.center_crop(image, (15, 4))[1] == (0, 2, 10, 2)
    assert mx.image.resize_short(image, 14).shape == (14, 20, 3)
    mx.image.fixed_crop(image, 0, 0, 10, 2)[:] = 0
    assert_array_equal(image.asnumpy(), ramp)
    with pytest.raises(MXNetError, match="not a part"):
        mx.image.fixed_crop(image, 8, 0, 4, 4)


@pytest.mark.parametrize(("kind", "row"), list(enumerate(["7712377", "1112333", "2112332", "2312312", "3212321"])))
def test_borders(kind, row):
    framed = mx.image.copyMakeBorder(mx.nd.array([[[1], [2], [3]]]), 0, 0, 2, 2, type=kind, value=7)
    assert framed.asnumpy().ravel().tolist() == list(map(int, row))


def test_rotation_by_an_angle_for_each_image():
    batch = np.arange(18, dtype=np.float32).reshape(2, 1, 3, 3)
    turned = mx.image.imrotate(mx.nd.array(batch), mx.nd.array([90, 180])).asnumpy()
    assert_allclose(turned[:, 0], [np.rot90(batch[0, 0]), np.rot90(batch[1, 0], 2)], atol=1e-4)
    assert_allclose(mx.image.imrotate(mx.nd.ones((1, 9, 15)), 30, zoom_in=True).asnumpy()[0, 1:-1], 1, atol=1e-5)


def test_color_operators():
    color = np.float32([200, 100, 51])
    image, grey = mx.nd.array(color.reshape(1, 1, 3)), color @ [0.299, 0.587, 0.114]
    hue, *rest = colorsys.rgb_to_hls(*color / 255)
    for name, factor, expected in [
        ("brightness", 1.5, color * 1.5),
        ("contrast", 0.5, (color + grey) / 2),
        ("saturation", 0, [grey] * 3),
        ("hue", 0.3, np.multiply(colorsys.hls_to_rgb(hue + 0.3, *rest), 255)),
    ]:
        change = getattr(mx.nd.image, f"random_{name}")
        assert_allclose(change(image, factor, factor).asnumpy().ravel(), expected, atol=1e-3)
        assert_allclose(
            change(image.astype("uint8"), factor, factor).asnumpy().ravel(), np.clip(expected, 0, 255), atol=0.5
        )


def test_each_image_of_a_batch_is_flipped_on_its_own(ramp):
    mx.random.seed(0)
    flipped = mx.nd.image.random_flip_left_right(mx.nd.array([ramp] * 20)).asnumpy()
    assert_array_equal(np.unique(flipped, axis=0), [ramp, ramp[:, ::-1]])


def test_the_standard_augmenters_describe_themselves_and_run(ramp):
    steps = mx.image.CreateAugmenter((3, 4, 5), 8, True, True, True, True, True, *[0.1] * 6)
    assert json.loads(steps[0].dumps()) == ["resizeaug", {"size": 8, "interp": 2}]
    assert len(mx.image.SequentialAug(steps).dumps()[1]) == 9
    result = mx.image.SequentialAug(steps)(mx.nd.array(ramp, dtype="uint8"))
    assert (result.shape, result.dtype) == ((4, 5, 3), np.float32)


def test_im2rec_packs_a_folder_that_each_reader_takes(ramp, tmp_path, capsys):
    def run():
        with pytest.raises(SystemExit) as end:
            main(arguments)
        return end.value.code, "".join(capsys.readouterr())

    for name in ("dogs/é 1.png", "dogs/2.PNG", "cats/3.png"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(ramp).save(tmp_path / "in" / name)
    arguments = ["im2rec", str(tmp_path / "a"), str(tmp_path / "in")]
    assert "0\tcats\n1\tdogs\nPacked 3 images" in run()[1]
    packed = mx.gluon.data.vision.ImageRecordDataset(tmp_path / "a.rec")
    for dataset in (packed, mx.gluon.data.vision.ImageFolderDataset(tmp_path / "in")):
        assert sorted(label for _, label in dataset) == [0, 1, 1]
        assert_array_equal(dataset[2][0].asnumpy(), ramp)
    listed = mx.image.ImageIter(3, (3, 7, 10), path_imglist=tmp_path / "a.lst", path_root=tmp_path / "in").next()
    assert listed.label[0].asnumpy().tolist() == [label for _, label in packed]

    arguments += ["--list", str(tmp_path / "a.lst"), "--resize", "4", "--center-crop"]
    assert run()[0] == 0
    (tmp_path / "in/cats/3.png").write_text("damaged")
    code, message = run()
    assert code == 1 and "3.png: not an image" in message
    assert all(each.done.is_set() for each in threading.enumerate() if type(each).__module__.startswith("rich"))
    assert [image.shape for image, _ in mx.gluon.data.vision.ImageRecordDataset(tmp_path / "a.rec")] == [(4, 4, 3)] * 3


def results(mx, path):
    """Run under both libraries, so it stands alone."""
    import random

    found = {}
    settings = [{}, {"resize": 60}, {"resize": 50, "inter_method": 2}, {"resize": 50, "inter_method": 3, "pad": 9}]
    settings += [{"resize": 20, "mirror": True, "mean_g": 100}, {"min_crop_size": 200, "max_crop_size": 200}]
    shared = {"path_imgrec": path, "data_shape": (3, 48, 56), "batch_size": 4}
    for options in settings:
        found[str(options)] = mx.io.ImageRecordIter(label_width=19, **shared, **options).next().data[0]
    found["boxes"] = mx.io.ImageDetRecordIter(rand_mirror_prob=1, **shared).next().label[0] * 1000
    found["detection"] = mx.image.ImageDetIter(**shared).next().data[0]
    image = mx.image.imdecode(mx.recordio.unpack(mx.recordio.MXRecordIO(path, "r").read())[1])
    found["decoded"] = image
    for method in range(5):
        found[f"resized {method}"] = mx.image.resize_short(image, 100, method)
    for name in ("Brightness", "Contrast", "Saturation", "Hue"):
        random.seed(1)
        found[name] = getattr(mx.image, f"{name}JitterAug")(0.5)(image.astype("float32"))
    tensor = mx.nd.image.to_tensor(found["resized 0"]) * 255
    found["rotated"] = mx.image.imrotate(tensor, 30, zoom_out=True)
    return {name: array.asnumpy().astype("float32") for name, array in found.items()}


def test_pixels_are_within_a_step_of_mxnet(reference, corpus, tmp_path):
    # These photographs have the rare 4:4:0 sampling, which newer JPEG libraries smooth, so they are encoded again.
    path, photographs = str(tmp_path / "a.rec"), mx.recordio.MXRecordIO(corpus / "files" / "detection_val.rec", "r")
    with mx.recordio.MXRecordIO(path, "w") as writer:
        for record in iter(photographs.read, None):
            writer.write(mx.recordio.pack_img(*mx.recordio.unpack_img(record)))
    program = f"import mxnet, numpy\n{inspect.getsource(results)}\nnumpy.savez('out', **results(mxnet, {path!r}))"
    subprocess.run([reference, "-c", program], cwd=tmp_path, check=True, env=os.environ | {"PYTHONPATH": ""})
    expected = np.load(tmp_path / "out.npz")
    gaps = {name: np.abs(values - expected[name]).max() for name, values in results(mx, path).items()}
    assert not (far := [(name, float(gap)) for name, gap in gaps.items() if gap > 1]), far
