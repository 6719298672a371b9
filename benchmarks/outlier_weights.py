"""Fits the weights of `common.fit.audit.outliers` on the development sets, and scores the shipped ones on the others.

python -m benchmarks.outlier_weights SETS [--data DIR]
"""

import argparse
from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd

from benchmarks.audit_tasks import DEVELOPMENT, HELD_OUT, Task, TaskSpec, create_parser, iter_tasks
from benchmarks.issue_weights import Sample, fit_weights
from common.fit.audit import outliers
from common.fit.audit.label_audit import LabelAudit
from common.fit.features.encoder import ImageFeatures

OOD_COUNTS = {1000: 25, 140: 12}  # out-of-distribution images, by the maximum number of in-distribution images
SMALL_CLASS_COUNT = 5  # of the smaller size
OMITTED_CLASS, OTHER_SET = "an omitted class", "another set"
OOD_SOURCES = ("none", OMITTED_CLASS, OTHER_SET)
NOISE_RATES = (0.0, 0.1, 0.4)


def create_sample(
    task: Task, other_task: Task, ood_source: str, noise_rate: float, size: int, rng: np.random.Generator
) -> Sample:
    """A subset of `task` with uniform noise, plus out-of-distribution images with random labels."""
    is_omitted = (task.classes == 1) & (ood_source == OMITTED_CLASS)
    rows = np.flatnonzero(~is_omitted & ((task.classes < SMALL_CLASS_COUNT) | (size == max(OOD_COUNTS))))[:size]
    ood_data = other_task.data if ood_source == OTHER_SET else task.data
    ood_rows = (np.arange(size) if ood_source == OTHER_SET else np.flatnonzero(is_omitted))[: OOD_COUNTS[size]]
    fields = zip(task.data.features.select_rows(rows), ood_data.features.select_rows(ood_rows), strict=True)
    classes = np.unique(task.classes[rows], return_inverse=True)[1]
    labels = rng.integers(classes.max() + 1, size=len(rows) + len(ood_rows))
    clean_rows = np.flatnonzero(rng.random(len(rows)) >= noise_rate)
    labels[clean_rows] = classes[clean_rows]
    keys = [task.data.keys[row] for row in rows] + [ood_data.keys[row] for row in ood_rows]
    audit = LabelAudit(ImageFeatures(*map(np.concatenate, fields)), task.encoder.intermediate_widths, keys, labels)
    return Sample(audit.compute_outlier_features(), audit.rows >= len(rows), (max(OOD_COUNTS) / size) ** 0.5)


def iter_samples(specs: dict[str, TaskSpec], options: argparse.Namespace) -> Iterator[tuple[str, float, Sample]]:
    clean_specs = {name: spec._replace(noises="clean") for name, spec in specs.items() if spec.source != "pooled"}
    tasks, rng = list(iter_tasks(clean_specs, options)), np.random.default_rng(0)
    for (index, task), ood_source, noise_rate, size in product(enumerate(tasks), OOD_SOURCES, NOISE_RATES, OOD_COUNTS):
        yield ood_source, noise_rate, create_sample(task, tasks[index - 3], ood_source, noise_rate, size, rng)


def print_detection_counts(options: argparse.Namespace) -> None:
    records = []
    for ood_source, noise_rate, (features, is_ood, _) in iter_samples(HELD_OUT, options):
        is_outlier = outliers.is_outlier(features).numpy()
        counts = (is_ood.sum(), is_outlier[is_ood].sum(), (~is_ood).sum(), is_outlier[~is_ood].sum())
        records.append((ood_source, noise_rate, *counts))
    columns = ["Source", "Noise", "Outliers", "True positives", "Other images", "False positives"]
    print(pd.DataFrame(records, columns=columns).groupby(columns[:2], sort=False).sum().to_string())


def main() -> None:
    options = create_parser(__doc__).parse_args()
    print("WEIGHTS =", fit_weights([sample for *_, sample in iter_samples(DEVELOPMENT, options)]))
    print_detection_counts(options)


if __name__ == "__main__":
    main()
