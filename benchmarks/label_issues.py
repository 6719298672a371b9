"""How well `fit` finds wrong labels on the held-out sets, and its model's accuracy. Needs `pip install cleanlab`.

python -m benchmarks.label_issues SETS [--data DIR]
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict

from benchmarks.audit_tasks import HELD_OUT, Task, create_parser, iter_tasks
from common.fit.audit.label_audit import AuditResult
from common.fit.audit.label_scores import compute_posterior_log_odds
from common.fit.audit.noise_model import GivenLabels, LeaveOneOutEstimate, fit_ensemble_weights, stack_ridge_scores
from common.fit.audit.ridge import INTERMEDIATE_WEIGHT, Ridge, fit_ridge_models, standardise_channels
from common.fit.model_builder import ModelBuilder
from common.fit.training.method_adapter import DEFAULT_METHOD, get_adapter
from common.losses import one_hot

CLEANLAB_FILTERS = ("prune_by_noise_rate", "prune_by_class", "both", "confident_learning", "predicted_neq_given")
PENALTIES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
MODEL_NOISES = ("mixed30", "worst")  # the rows in which a model is trained
HEADINGS = ("Set", "Labels", "Wrong", "Estimated", "`fit`", "cleanlab", "its best", "Oracle", "Accuracy")


def measure_model_accuracy(task: Task, result: AuditResult) -> float:
    builder = ModelBuilder(
        encoder=task.encoder,
        data=task.data,
        classes=list(map(str, range(task.audit.class_count))),
        labels=task.labels,
        audit_result=result,
        rows=task.audit.rows,
        hardware=task.hardware,
    )
    with tempfile.TemporaryDirectory() as directory:
        built = builder.build_model(get_adapter(DEFAULT_METHOD), Path(directory))
    assert built.model and not built.warnings, built.warnings
    predictions = built.model.compute_logits(task.test_data.features.concatenate_vectors()).argmax(1)
    return float((predictions.numpy() == task.test_classes).mean())


def run_cleanlab(task: Task) -> list[np.ndarray]:
    """Each filter's flags. The classifier's penalty is lowered for as long as its cross-validated log-loss falls."""
    from cleanlab.filter import find_label_issues

    spatial = INTERMEDIATE_WEIGHT * standardise_channels(task.data.features.spatial)
    features = Ridge(torch.cat([task.audit.embeddings, spatial], 1)).components.numpy()  # as many as our models keep
    best_probabilities, min_loss = None, np.inf
    for penalty in PENALTIES:
        model = LogisticRegression(alpha=penalty, max_iter=1000)
        probabilities = cross_val_predict(model, features, task.labels, cv=5, method="predict_proba")
        if (loss := log_loss(task.labels, probabilities)) > min_loss:
            break
        best_probabilities, min_loss = probabilities, loss
    return [find_label_issues(task.labels, best_probabilities, filter_by=name, n_jobs=1) for name in CLEANLAB_FILTERS]


def run_oracle(task: Task) -> np.ndarray:
    """The leave-one-out model, given the other images' true classes and the true transition matrix."""
    audit, classes, given = task.audit, torch.from_numpy(task.classes), torch.from_numpy(task.labels)
    targets, all_rows = one_hot(classes, audit.class_count), torch.ones(len(classes), dtype=torch.bool)
    counts = targets.T @ one_hot(given, audit.class_count)
    transition = counts / counts.sum(1, keepdim=True)
    ridges = fit_ridge_models(audit.embeddings, task.encoder.width, task.data.features.spatial)
    ridge_scores = stack_ridge_scores(ridges, targets)
    ensemble = fit_ensemble_weights(ridge_scores, targets.mean(0), GivenLabels(classes, all_rows), transition)
    estimate = LeaveOneOutEstimate(ensemble.compute_logits(iter(ridge_scores)), transition)
    return (compute_posterior_log_odds(estimate, GivenLabels(given, ~all_rows)) > 0).numpy()


def format_row(task: Task) -> list[str]:
    """F1 for finding the wrong labels; if there are none, the fraction that is flagged."""
    result, has_noise, cleanlab_flags = task.audit.score_labels(), task.is_wrong.any(), run_cleanlab(task)
    best_flags = max(cleanlab_flags, key=lambda flags: task.compute_f1(flags) if has_noise else -flags.mean())
    return [
        task.name,
        task.noise,
        *(f"{rate:.1%}" for rate in (task.is_wrong.mean(), result.scores.mean())),
        *(
            f"{task.compute_f1(flags):.3f}" if has_noise else f"{flags.mean():.1%}"
            for flags in (result.flagged, cleanlab_flags[0], best_flags, run_oracle(task))
        ),
        f"{measure_model_accuracy(task, result):.1%}" if task.noise in MODEL_NOISES else "",
    ]


def main() -> None:
    options = create_parser(__doc__).parse_args()
    print("|", " | ".join(HEADINGS), "|")
    for task in iter_tasks(HELD_OUT, options):
        print("|", " | ".join(format_row(task)), "|", flush=True)


if __name__ == "__main__":
    main()
