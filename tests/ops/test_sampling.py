import numpy as np
import pytest

from remx import nd
from remx.errors import BoundsError


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_resized_integers_are_rounded(dtype):
    image = nd.array([[[[10, 20], [200, 251]]]], dtype=dtype)
    resized = nd.contrib.BilinearResize2D(image, height=2, width=4)
    assert resized.dtype == np.dtype(dtype)
    assert resized.asnumpy().tolist() == [[[[10, 13, 17, 20], [200, 217, 234, 251]]]]


@pytest.mark.parametrize("image", [2, np.nan, np.inf])
def test_a_rotated_region_must_name_an_image(image):
    regions = nd.array([[image, 2, 2, 3, 3, 30]])
    with pytest.raises(BoundsError):
        nd.contrib.RROIAlign(nd.ones((2, 1, 5, 5)), regions, pooled_size=(2, 2), spatial_scale=1).asnumpy()


def test_a_sample_outside_the_image_is_zero_whatever_lies_on_the_border():
    grid = nd.array([[[[-5, 0, 5, 0]], [[0, 5, 0, -5]]]])
    assert not nd.BilinearSampler(nd.full((1, 2, 3, 3), np.nan), grid).asnumpy().any()
