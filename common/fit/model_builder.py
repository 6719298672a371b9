"""From an audited data set to the saved model: training, the check for collapse, and the class frequencies."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from common.data.streamed import PathList
from common.engine.hardware import Hardware
from common.fit.audit.label_audit import AuditResult
from common.fit.features.encoder import Encoder
from common.fit.features.feature_cache import EncodedDataset
from common.fit.model import Model
from common.fit.training.method_adapter import ADAPTERS, MethodAdapter
from common.fit.training.runner import FineTuning, train_method

MAX_TRUSTED_SCORE = 0.1
MIN_TRUSTED_COUNT = 10  # fewer trusted images are no evidence of collapse
MIN_TRUSTED_ACCURACY, MIN_TRUSTED_RECALL = 0.7, 0.2
# Without the label frequencies in its bias, a head still favours frequent classes by about this multiple of their log.
RESIDUAL_PRIOR_WEIGHT = 0.5
MAX_CALIBRATION_COUNT = 5000
LOGIT_SCALES = torch.linspace(0.5, 3.0, 26)


class BuiltModel(NamedTuple):
    model: Model | None  # None if the fallback collapsed too
    description: str
    is_fine_tuned: bool
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class ModelBuilder:
    encoder: Encoder
    data: EncodedDataset
    classes: list[str]
    labels: np.ndarray
    audit_result: AuditResult
    rows: np.ndarray  # the images to train on
    hardware: Hardware
    seed: int = 0
    format_version: int = 3  # of the model; a run that an earlier release began gives that release's model

    def build_model(self, adapter: MethodAdapter, run_directory: Path, *, fine_tune: bool = False) -> BuiltModel:
        """If the method collapses, falls back to cross-entropy on the audit's corrected labels."""
        model, collapse = self.train_model(adapter, self.labels, run_directory, fine_tune=fine_tune)
        if not collapse:
            return BuiltModel(model, self._describe_training(adapter, fine_tune), fine_tune, [])
        result, fallback = self.audit_result, ADAPTERS["ce"]
        corrected = np.where(result.flagged, result.alternative, self.labels)
        model, fallback_collapse = self.train_model(fallback, corrected, run_directory / "fallback")
        warning = f"{adapter.title} collapsed, so its model was discarded: {collapse}."
        if fallback_collapse:
            warning += f" So did cross-entropy on the corrected labels: {fallback_collapse}. The audit is unaffected."
            return BuiltModel(None, self._describe_training(adapter, fine_tune), False, [warning])
        warning += " The saved model was trained with cross-entropy on the audit's corrected labels instead."
        return BuiltModel(model, self._describe_training(fallback, False), False, [warning])

    def train_model(
        self, adapter: MethodAdapter, labels: np.ndarray, run_directory: Path, *, fine_tune: bool = False
    ) -> tuple[Model, str]:
        """Returns the model and, if it has collapsed, the evidence."""
        encoder, rows, result, all_names = self.encoder, self.rows, self.audit_result, list(self.data.labels)
        names = [all_names[row] for row in rows]
        features = self.data.features.select_rows(rows).concatenate_vectors()
        trained = train_method(
            adapter,
            features,
            encoder.feature_widths,
            labels[rows],
            run_directory,
            self.hardware,
            class_count=len(self.classes),
            seed=self.seed,
            fine_tuning=FineTuning(encoder, PathList(self.data.root, names)) if fine_tune else None,
            output_only=self.format_version < 3,
        )
        if fine_tune:
            encoder = encoder.copy_with_weights(trained.backbone_state)  # the fallback needs the pretrained weights
            features = encoder.compute_vectors([self.data.root / name for name in names])
        model = Model(self.classes, encoder, trained.normaliser, trained.head)
        classifier = trained.head.classifier.requires_grad_(False)
        if self.format_version > 1:
            classifier.bias.sub_(trained.label_frequencies.log())  # input noise makes a head overweight this prior
        logits = torch.cat([model.compute_logits(chunk) for chunk in features.split(4096)])
        if self.format_version > 2:
            model = replace(model, class_frequencies=result.class_frequencies.tolist())
            stride = len(rows) // MAX_CALIBRATION_COUNT + 1
            targets = torch.from_numpy(result.calibration_targets[rows[::stride]]).float()
            frequencies = torch.from_numpy(result.class_frequencies).float()
            scale = fit_logit_scale(logits[::stride], targets, frequencies)
            classifier.weight.mul_(scale)
            classifier.bias.mul_(scale).sub_(RESIDUAL_PRIOR_WEIGHT * frequencies.log())
        is_trusted = (result.supported & (result.scores < MAX_TRUSTED_SCORE))[rows]
        predictions = logits.argmax(1).numpy()
        return model, describe_collapse(predictions[is_trusted], self.labels[rows][is_trusted], self.classes)

    def _describe_training(self, adapter: MethodAdapter, fine_tune: bool) -> str:
        mode = "fine-tuned" if fine_tune else "frozen"
        return f"{adapter.title} on {self.encoder.name}, {mode}, at {self.encoder.transform.image_size} pixels"


def describe_collapse(predictions: np.ndarray, labels: np.ndarray, classes: list[str]) -> str:
    """Empty unless the model fails on training images whose `labels` the audit confirms, overall or in one class."""
    is_correct = predictions == labels
    if len(labels) >= MIN_TRUSTED_COUNT and is_correct.mean() < MIN_TRUSTED_ACCURACY:
        return f"it predicts only {is_correct.sum():,} of the {len(labels):,} labels that the audit confirms"
    for name, correct, total in zip(classes, np.bincount(labels, is_correct), np.bincount(labels), strict=False):
        if total >= MIN_TRUSTED_COUNT and correct < MIN_TRUSTED_RECALL * total:
            return f"it predicts only {correct:,.0f} of the {total:,} labels {name!r} that the audit confirms"
    return ""


def fit_logit_scale(logits: Tensor, targets: Tensor, class_frequencies: Tensor) -> float:
    """Temperature scaling of balanced `logits` (N, C), without which the class frequencies would outweigh them."""
    losses = [F.cross_entropy(scale * logits + class_frequencies.log(), targets) for scale in LOGIT_SCALES]
    return float(LOGIT_SCALES[torch.stack(losses).argmin()])
