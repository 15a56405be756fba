import numpy as np
import pytest
import torch
from scipy import ndimage

from stagework.inputs.volume.plan import planned_patch, planned_spacing, planned_strides
from stagework.store.columns import Table
from stagework.targets.masks.measures import TOLERANCES, surface_scores, where_outlined
from stagework.targets.masks.objectives import OVERLAPS, voxel_xent
from stagework.targets.masks.postprocessing import choose_postprocessing, dice_of_choices
from stagework.targets.masks.segmenting import mirrored, smoothly


def test_objectives_by_hand():
    foreground = torch.tensor([[0.9, 0.5, 0.2]])
    logits, batch = (
        torch.stack([1 - foreground, foreground], 1).log(),
        {"label": torch.tensor([[1, 1, 0]])},
    )
    found = {name: objective.compute(logits, batch).item() for name, objective in OVERLAPS.items()}
    assert found == pytest.approx(
        {"dice": 3.8 / 4.6, "jaccard": 2.4 / 3.2, "precision": 2.4 / 2.6, "recall": 2.4 / 3}
    )
    weights = torch.tensor([1.0, 5])
    expected = torch.nn.functional.cross_entropy(logits, batch["label"], weights)
    assert voxel_xent(logits, {**batch, "class_weights": weights}, 0).item() == pytest.approx(
        expected.item()
    )


def blobs(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(24, 20, 12)), 2)
    return np.digitize(noise, [0.02, 0.06]).astype(np.uint8)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(3))
def test_surface_measures_are_monais(seed):
    from monai import metrics

    true, spacing = blobs(seed), np.array([0.7, 1.1, 2.6])
    predicted = np.where(np.indices(true.shape)[0] < 16, np.roll(true, 2, 1), blobs(seed + 9))
    found = surface_scores(predicted, true, 3, spacing)
    pair = [
        torch.tensor(own == np.arange(3)[:, None, None, None])[None] for own in (predicted, true)
    ]
    expected = metrics.compute_hausdorff_distance(*pair, percentile=95, spacing=list(spacing))
    assert found["hd95"] == pytest.approx(expected[0].tolist(), abs=1e-4)
    for tolerance in TOLERANCES:
        expected = metrics.compute_surface_dice(*pair, [tolerance] * 2, spacing=list(spacing))
        assert found[f"surface_dice_{tolerance}mm"] == pytest.approx(expected[0].tolist(), abs=1e-6)


def test_a_structure_on_the_scans_faces_is_measured_while_denormals_are_flushed():
    true = np.ones((2, 30, 30), np.uint8)
    true[1, 1:] = 0
    torch.set_flush_denormal(True)
    assert surface_scores(true, true, 2, np.ones(3))["hd95"] == [0]


def test_volumes_and_empty_masks_by_hand():
    true, predicted = np.zeros((2, 3, 4, 6), np.uint8)
    true[0], predicted[1, :2] = 1, 2
    found = surface_scores(predicted, true, 4, np.array([1, 1, 2.0]))
    assert found["true_ml"] == [0.048, 0, 0]
    assert found["predicted_ml"] == [0, 0.024, 0]
    assert found["hd95"] == pytest.approx([13, 13, np.nan], nan_ok=True)
    assert found["surface_dice_5mm"] == pytest.approx([0, 0, np.nan], nan_ok=True)


def test_smooth_resampling_is_that_of_each_class():
    classes, shape = blobs(0), (37, 45, 31)
    each = [
        ndimage.zoom(
            1.0 * (classes == n),
            np.divide(shape, classes.shape),
            order=1,
            mode="nearest",
            grid_mode=True,
        )
        for n in range(3)
    ]
    chosen = np.take_along_axis(np.array(each), smoothly(classes, shape)[None], 0)[0]
    assert chosen == pytest.approx(np.max(each, 0), abs=1e-6)


def test_mirroring_turns_each_prediction_back():
    box, ramp = np.random.default_rng(0).random((1, 3, 4, 5)), np.arange(4.0)[:, None]
    assert mirrored(lambda own: own + ramp, [0, 1])(box) == pytest.approx(box + 1.5)


@pytest.mark.parametrize("mirror_helps", [False, True])
def test_postprocessing_is_chosen_only_where_it_helps(mirror_helps):
    truth = np.zeros((9, 9, 9), np.uint8)
    truth[:3, :3, :3], truth[6:, :2, :2], truth[6:, 6:, 6:] = 1, 2, 2  # the second is a pair

    def segment(chosen):
        mask = truth.copy()
        mask[0, 8, 8] = 1
        mask[0, 0] *= bool(chosen["mirror"]) == mirror_helps
        return mask

    chosen = choose_postprocessing(dice_of_choices(segment, truth.ravel(), 3, [0])[None], [0])
    assert (chosen["mirror"], chosen["largest_component"]) == ([0] * mirror_helps, [1])
    assert chosen["validation_dice"]["chosen"] == 1


def test_thick_slices_are_halved_late_and_large_scans_are_coarsened():
    spacings = np.array([[0.6, 0.6, 3], *[[0.6, 0.6, 4]] * 9, [0.6, 0.6, 3]])
    spacing = planned_spacing(spacings, np.array([192, 192, 60]), 1e4)
    assert spacing.tolist() == [0.6, 0.6, 3]
    patch = planned_patch(np.array([320, 320, 20]), spacing)
    assert patch.tolist() == [160, 160, 20]
    assert planned_strides(patch, spacing) == [
        (2, 2, 1),
        (2, 2, 1),
        (2, 2, 2),
        (2, 2, 2),
        (2, 2, 1),
    ]

    spacings, extent = np.array([[0.8, 0.8, 2.5]]), np.array([410, 410, 500])
    organ, nodule = (planned_spacing(spacings, extent, size) for size in (1e5, 500))
    assert organ == pytest.approx([2.05, 2.05, 2.5], abs=0.03)
    assert nodule.tolist() == [0.8, 0.8, 2.5]


def test_a_structure_that_nobody_outlined_costs_nothing_where_it_is_found():
    """The first voxel is unlabelled in the scan, and one model finds structure 2 there."""
    calls_it_background = torch.tensor([[[0.9, 0.1], [0.05, 0.8], [0.05, 0.1]]]).log()
    finds_it = torch.tensor([[[0.05, 0.1], [0.05, 0.8], [0.9, 0.1]]]).log()
    batch = {"label": torch.tensor([[0, 1]]), "outlined": torch.tensor([[True, True, False]])}
    for logits in (calls_it_background, finds_it):
        assert voxel_xent(logits, batch, 0).item() == pytest.approx(-np.log([0.95, 0.8]).mean())
    assert voxel_xent(finds_it, {"label": batch["label"]}, 0) > 1
    chunks = Table({"outlined": batch["outlined"].numpy()})
    np.testing.assert_equal(where_outlined([0.7, 0.0], chunks, 0), [0.7, np.nan])
