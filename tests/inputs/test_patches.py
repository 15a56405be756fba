import numpy as np
import pytest

from stagework.inputs.volume.boxes import slide


@pytest.mark.parametrize("shape", [(23, 9, 17), (3, 20, 8), (8, 8, 8)])
def test_the_sliding_window_covers_every_voxel_with_boxes_of_its_size(shape):
    classes = np.random.default_rng(0).integers(0, 3, (1, *shape))

    def predict(box):
        assert box.shape == (1, 8, 8, 8)
        return np.moveaxis(np.eye(3)[box[0]], -1, 0)

    assert np.array_equal(slide(predict, classes, [8, 8, 8]), classes[0])
