"""The learner of the volumes preset: whole scans for a label, and patches for a mask."""

from typing import cast

from stagework.config.train import AugmentSettings
from stagework.inputs.volume.input import VolumeInput
from stagework.store.normaliser import Normaliser
from stagework.supervised.learner import InputsLearner
from stagework.supervised.volumes.models import MODELS
from stagework.supervised.volumes.settings import Settings
from stagework.targets.masks.objectives import OVERLAPS
from stagework.task import Augmentation, Objective

_OF_PATCHES = AugmentSettings(scale=0.1, rotation=10, shear=0.05, shift=0.05, brightness=0.15)


class Learner(InputsLearner[Settings]):
    models = MODELS
    independent_rows = True

    def __init__(self, settings: Settings, normaliser: Normaliser) -> None:
        super().__init__(settings, normaliser)
        self.scan = cast(VolumeInput, self.input_set[""])
        self.target.auc_first = True
        usual = mirrors = AugmentSettings()
        if self.target.labels.per_position:
            usual, mirrors = _OF_PATCHES, AugmentSettings(reflect=[0])  # left and right
        elif not self.target.labels.is_geometric:
            is_cube = len(set(self.scan.patch)) == 1
            mirrors = AugmentSettings(reflect=[0, 1, 2], swap_axes=is_cube)
        self.augment_by(Augmentation(settings.train.augment.over(usual), mirrors, spatial_axes=3))

    def objectives(self) -> dict[str, Objective]:
        return super().objectives() | (OVERLAPS if self.target.labels.is_one_class else {})
