"""The audit on samples of 108 images in four classes of the held-out sets, with 16 or no wrong labels.

python -m benchmarks.small_audits SETS [--data DIR]
"""

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from benchmarks.audit_tasks import HELD_OUT, Task, create_parser, iter_tasks
from common.fit.audit.label_audit import LabelAudit

CLASS_COUNT, CLASS_SIZE, WRONG_COUNTS, REPEAT_COUNT = 4, 27, (16, 0), 4


def audit_sample(task: Task, wrong_count: int, rng: np.random.Generator) -> dict[str, float]:
    selected = rng.permutation(np.flatnonzero(np.bincount(task.classes) >= CLASS_SIZE))[:CLASS_COUNT]
    rows = np.concatenate([rng.permutation(np.flatnonzero(task.classes == label))[:CLASS_SIZE] for label in selected])
    is_wrong = rng.permutation(len(rows)) < wrong_count
    labels = (np.arange(len(rows)) // CLASS_SIZE + is_wrong * rng.integers(1, CLASS_COUNT, len(rows))) % CLASS_COUNT
    features, keys = task.data.features.select_rows(rows), [task.data.keys[row] for row in rows]
    result = LabelAudit(features, task.encoder.intermediate_widths, keys, labels).score_labels()
    low, high = result.noise_rate_range or (np.nan, np.nan)
    return {
        "wrong": wrong_count,
        "flagged": result.flagged.sum(),
        "found": result.flagged[is_wrong].sum(),
        "F1": f1_score(is_wrong, result.flagged, zero_division=0),
        "covered": float(np.floor(100 * low) <= 100 * is_wrong.mean() <= np.ceil(100 * high)),
    }


def main() -> None:
    specs, rng = {name: spec._replace(noises="clean") for name, spec in HELD_OUT.items()}, np.random.default_rng(0)
    records = [
        audit_sample(task, wrong_count, rng)
        for task in iter_tasks(specs, create_parser(__doc__).parse_args())
        if (np.bincount(task.classes) >= CLASS_SIZE).sum() >= CLASS_COUNT
        for wrong_count in WRONG_COUNTS * REPEAT_COUNT
    ]
    print(pd.DataFrame(records).groupby("wrong").agg(["count", "min", "mean", "max"]).T.round(3).to_string())


if __name__ == "__main__":
    main()
