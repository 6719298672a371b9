"""Fits the weights of `common.fit.audit.label_scores` on the development sets.

python -m benchmarks.issue_weights SETS [--data DIR]
"""

from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from benchmarks.audit_tasks import DEVELOPMENT, Task, create_parser, iter_tasks
from common.data import human_labels

HUMAN_NOISE_WEIGHT = 2  # users have human noise, but few of the tasks do


class Sample(NamedTuple):
    features: dict[str, Tensor]
    targets: np.ndarray
    weight: float  # of each image; a task's total weight grows with the square root of its size


def create_sample(task: Task) -> Sample:
    rows = task.audit.rows
    weight = (1000 / len(rows)) ** 0.5 * (HUMAN_NOISE_WEIGHT if task.noise in human_labels.KEYS else 1)
    return Sample(task.audit.compute_score_features(), task.is_wrong[rows], weight)


def fit_weights(samples: list[Sample]) -> dict[str, float]:
    names = list(samples[0].features)
    inputs = np.concatenate([np.stack([sample.features[name].numpy() for name in names], 1) for sample in samples])
    weights = np.concatenate([np.full(len(sample.targets), sample.weight) for sample in samples])
    model = LogisticRegression(alpha=0.01, fit_intercept=False, solver="newton-cholesky")
    model.fit(inputs.astype(float), np.concatenate([sample.targets for sample in samples]), weights)
    return dict(zip(names, model.coef_[0].round(2).tolist(), strict=True))


def main() -> None:
    tasks = iter_tasks(DEVELOPMENT, create_parser(__doc__).parse_args())
    print("WEIGHTS =", fit_weights(list(map(create_sample, tasks))))


if __name__ == "__main__":
    main()
