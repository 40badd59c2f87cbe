"""The samples that one test of the paper receives."""

from typing import NamedTuple

import numpy as np


class Sample(NamedTuple):
    X: np.ndarray
    y: np.ndarray

    def take(self, indices: np.ndarray | slice) -> Sample:
        return Sample(self.X[indices], self.y[indices])


def concatenate_samples(*samples: Sample) -> Sample:
    return Sample(*(np.concatenate(arrays) for arrays in zip(*samples, strict=True)))


class Trial(NamedTuple):
    """Two independent samples of the target domain, and the batch under test."""

    calibration: Sample
    reference: Sample
    batch: Sample

    @property
    def target(self) -> Sample:
        return concatenate_samples(self.calibration, self.reference)
