"""Public image sets with known label noise, for the benchmarks of `fit`. docs/audit-benchmark.md lists the sets."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import f1_score

from benchmarks import cifar_files
from common.data import human_labels
from common.data.arrays import Split
from common.data.user.content_hashes import compute_content_hashes
from common.data.user.image_directory import LabelledImageSet, read_class_directories
from common.engine.hardware import Hardware
from common.fit.audit.label_audit import LabelAudit
from common.fit.features.encoder import Encoder
from common.fit.features.feature_cache import EncodedDataset, FeatureCache
from common.fit.options import CPU_IMAGE_SIZE, DEFAULT_BACKBONE
from common.fit.training.head import FeatureNormaliser

TEST_SIZE = 200  # the last images of each set, which keep their true labels
SYNTHETIC_NOISE, HUMAN_NOISE = "clean uniform10 uniform40 alike20 mixed30", "aggregate random1 worst"


class TaskSpec(NamedTuple):
    source: str  # CIFAR in its own order, or a directory of class directories in a shuffled order
    indices: range  # of the source's images
    noises: str = SYNTHETIC_NOISE  # each a noise type with its percentage, or one of CIFAR-10N's label sets
    class_sizes: dict[int, int] | None = None  # keeps only the last images of these classes


# Every weight and default was chosen on these sets alone.
DEVELOPMENT = {
    "CIFAR-10": TaskSpec("cifar10", range(10_000, 12_000), f"{SYNTHETIC_NOISE} {HUMAN_NOISE}"),
    "TrashNet": TaskSpec("trashnet", range(900)),
    "MNIST": TaskSpec("mnist", range(800)),
    "Clothing": TaskSpec("clothing", range(900)),
    "NEU steel": TaskSpec("neu", range(700)),
    "Flowers": TaskSpec("flowers", range(800)),
    "Scenes": TaskSpec("scene15", range(1000)),
    "Arabic letters": TaskSpec("arabic-letters", range(1300)),
    "CIFAR-100": TaskSpec("cifar100", range(20_000), class_sizes=dict.fromkeys(range(0, 100, 5), 45)),
    "Pooled": TaskSpec("pooled", range(2400)),
}
HELD_OUT = {
    "Sign digits": TaskSpec("sign-digits", range(900)),
    "Korean letters": TaskSpec("omniglot-korean", range(800)),
    "Plant leaves": TaskSpec("plantdoc", range(800)),
    "Brain MRI": TaskSpec("brain-mri", range(457)),
    "Aerial": TaskSpec("rsscn7", range(1000)),
    "Groceries": TaskSpec("grocery", range(1200)),
    "CIFAR-10N": TaskSpec("cifar10", range(30_000, 31_200), f"clean {HUMAN_NOISE}"),
}


@dataclass
class Task:
    name: str
    noise: str
    data: EncodedDataset
    classes: np.ndarray  # the true ones
    labels: np.ndarray
    test_data: EncodedDataset
    test_classes: np.ndarray
    encoder: Encoder
    hardware: Hardware

    @property
    def is_wrong(self) -> np.ndarray:
        return self.labels != self.classes

    @cached_property
    def audit(self) -> LabelAudit:
        return LabelAudit(self.data.features, self.encoder.intermediate_widths, self.data.keys, self.labels)

    def compute_f1(self, flagged: np.ndarray) -> float:
        return float(f1_score(self.is_wrong, flagged))


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sets", type=Path, help="has a directory of class directories for each set other than CIFAR")
    parser.add_argument("--data", type=Path, default=Path("data"), help="for CIFAR and CIFAR-10N")
    parser.add_argument("--cache", type=Path, default=Path("results/benchmark-features"))
    return parser


def iter_tasks(specs: dict[str, TaskSpec], options: argparse.Namespace) -> Iterator[Task]:
    hardware = Hardware.from_environment()
    hardware.configure_process()
    cache = FeatureCache(options.cache, Encoder(DEFAULT_BACKBONE, CPU_IMAGE_SIZE, hardware))
    for name, spec in specs.items():
        images, source_indices = _encode_images(spec, options, cache)
        classes, test_classes = np.split(_index_classes(images.labels), [-TEST_SIZE])
        data = images.select_images(dict.fromkeys(list(images.labels)[:-TEST_SIZE], ""))
        test_data = images.select_images(dict.fromkeys(list(images.labels)[-TEST_SIZE:], ""))
        for seed, noise in enumerate(spec.noises.split()):
            if noise in human_labels.KEYS:
                official = cifar_files.read_cifar_split("cifar10", "train", options.data, 1).all_labels
                labels = human_labels.read_labels(human_labels.fetch_labels(options.data), noise, official)
                labels = labels[source_indices[:-TEST_SIZE]]
            else:
                labels = inject_label_noise(noise, classes, torch.from_numpy(data.features.output), seed)
            yield Task(name, noise, data, classes, labels, test_data, test_classes, cache.encoder, hardware)


def _index_classes(labels: dict[str, str]) -> np.ndarray:
    return np.unique(list(labels.values()), return_inverse=True)[1]


def _encode_images(
    spec: TaskSpec, options: argparse.Namespace, cache: FeatureCache
) -> tuple[EncodedDataset, np.ndarray]:
    """The images, and their indices in the source."""
    start, stop = spec.indices.start, spec.indices.stop
    if spec.source.startswith("cifar"):
        split = cifar_files.read_cifar_split(spec.source, "train", options.data, stop).split
        split = Split(split.pixels[start:], split.labels[start:])
        image_set = LabelledImageSet(options.cache / f"{spec.source}-{start}-{stop}", {})
        names = cifar_files.write_class_directories(split, image_set.root)
        entries = [(name, f"{label:03}") for name, label in zip(names, split.labels, strict=True)]
    else:
        image_set = read_class_directories(options.sets / spec.source)
        entries = list(image_set.labels.items())
        entries = [entries[index] for index in np.random.default_rng(0).permutation(len(entries))[start:stop]]
    indices, classes = np.arange(len(entries)), _index_classes(dict(entries))
    if spec.class_sizes:
        kept = [indices[classes == label][-size:] for label, size in spec.class_sizes.items()]
        indices = np.sort(np.concatenate(kept))
    image_set.labels = dict(entries[index] for index in indices)
    return cache.encode_dataset(image_set, compute_content_hashes(image_set)), start + indices


def inject_label_noise(noise: str, classes: np.ndarray, features: torch.Tensor, seed: int) -> np.ndarray:
    """`uniform` flips to any other class, `alike` to the class with the nearest mean, and `mixed` half each way."""
    if noise == "clean":
        return classes
    rng, class_count, noise_type = np.random.default_rng(seed), classes.max() + 1, noise.rstrip("0123456789")
    points = FeatureNormaliser.from_features(features, [features.shape[1]])(features)
    means = F.normalize(torch.stack([points[classes == label].mean(0) for label in range(class_count)]))
    uniform = (classes + rng.integers(1, class_count, len(classes))) % class_count
    alike = (means @ means.T).fill_diagonal_(-2).argmax(1).numpy()[classes]
    draws = rng.random(len(classes)) / (int(noise.removeprefix(noise_type)) / 100)
    flipped = {"uniform": uniform, "alike": alike, "mixed": np.where(draws < 0.5, uniform, alike)}[noise_type]
    return np.where(draws < 1, flipped, classes)
