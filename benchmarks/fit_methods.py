"""Compares `fit`'s methods on the development sets: model accuracy, and what each would add to the audit's score.

python -m benchmarks.fit_methods SETS [--data DIR] [--method NAME ...] [--fine-tune] [--only SET ...] [--noise NAME ...]
"""

import tempfile
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch
from sklearn.metrics import f1_score
from torch import Tensor

from benchmarks.audit_tasks import DEVELOPMENT, Task, create_parser, iter_tasks
from benchmarks.issue_weights import Sample, create_sample, fit_weights
from common.data.streamed import PathList
from common.fit.audit import label_scores
from common.fit.audit.noise_model import compute_top2_margin
from common.fit.training.method_adapter import get_adapter, get_adapters
from common.fit.training.runner import FineTuning, train_method

SPECS = dict(list(DEVELOPMENT.items())[:8])
NOISE_GROUPS = {"uniform40": "uniform40", "alike20": "alike20", "random1": "human", "worst": "human"}


class MethodOutputs(NamedTuple):
    logits: Tensor  # balanced, of the training images and then of the test images
    clean_probabilities: Tensor | None


def is_compared(task: Task) -> bool:
    """CIFAR-10 takes part with its human labels alone."""
    return task.noise in NOISE_GROUPS and (task.name == "CIFAR-10") == (NOISE_GROUPS[task.noise] == "human")


def compute_outputs(method: str, task: Task, *, fine_tune: bool) -> MethodOutputs:
    root, names = task.data.root, list(task.data.labels)
    features = torch.cat([part.features.concatenate_vectors() for part in (task.data, task.test_data)])
    with tempfile.TemporaryDirectory() as directory:
        trained = train_method(
            get_adapter(method),
            features[: len(names)],
            task.encoder.feature_widths,
            task.labels,
            Path(directory),
            task.hardware,
            class_count=task.audit.class_count,
            fine_tuning=FineTuning(task.encoder, PathList(root, names)) if fine_tune else None,
        )
    if fine_tune:
        files = [root / name for name in (*names, *task.test_data.labels)]
        features = task.encoder.copy_with_weights(trained.backbone_state).compute_vectors(files)
    logits = trained.head(trained.normaliser(features))
    balanced_logits = logits.detach() - trained.label_frequencies.log().float()
    return MethodOutputs(balanced_logits, trained.method_state.get("clean_probabilities"))


def add_method_features(sample: Sample, task: Task, outputs: MethodOutputs) -> Sample:
    rows = torch.from_numpy(task.audit.rows)
    logits = outputs.logits[rows]
    added = {
        "margin": label_scores.compute_margin(logits, task.audit.labels.given) / compute_top2_margin(logits).mean()
    }
    if outputs.clean_probabilities is not None:
        added["clean"] = label_scores.temper_log_odds(outputs.clean_probabilities[rows].logit(eps=1e-6))
    return sample._replace(features=sample.features | added)


def compute_refitted_f1(samples: list[Sample]) -> float:
    """In-sample, which favours the variant with more features."""
    weights = fit_weights(samples)
    scores = [label_scores.combine_log_odds(sample.features, weights).sigmoid() for sample in samples]
    return fmean(
        f1_score(sample.targets, values > label_scores.choose_threshold(values))
        for sample, values in zip(samples, scores, strict=True)
    )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--method", nargs="+", choices=get_adapters(), default=list(get_adapters()))
    parser.add_argument("--fine-tune", action="store_true")
    parser.add_argument("--only", nargs="+", choices=SPECS, default=list(SPECS))
    parser.add_argument("--noise", nargs="+", choices=NOISE_GROUPS, default=list(NOISE_GROUPS))
    options = parser.parse_args()
    specs = {name: SPECS[name] for name in options.only}
    tasks = [task for task in iter_tasks(specs, options) if is_compared(task) and task.noise in options.noise]
    if not tasks:
        parser.error("no set of --only is compared under a noise of --noise; only CIFAR-10 has human labels")
    samples = list(map(create_sample, tasks))
    groups = sorted({NOISE_GROUPS[task.noise] for task in tasks}, key=list(NOISE_GROUPS.values()).index)
    print(f"F1 without a network: {compute_refitted_f1(samples):.3f}")
    print("| Method | Accuracy |", " | ".join(groups), "| F1 with its outputs |")
    for method in options.method:
        accuracies, extended_samples = [], []
        for task, sample in zip(tasks, samples, strict=True):
            outputs = compute_outputs(method, task, fine_tune=options.fine_tune)
            is_correct = outputs.logits[len(task.labels) :].argmax(1).numpy() == task.test_classes
            accuracies.append((NOISE_GROUPS[task.noise], is_correct.mean()))
            extended_samples.append(add_method_features(sample, task, outputs))
        means = [fmean(value for group, value in accuracies if name in (group, "all")) for name in ("all", *groups)]
        cells = " | ".join(f"{mean:.1%}" for mean in means)
        print(f"| `{method}` | {cells} | {compute_refitted_f1(extended_samples):.3f} |", flush=True)


if __name__ == "__main__":
    main()
