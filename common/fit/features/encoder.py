"""A pretrained timm backbone with its preprocessing: image files in, feature vectors out."""

import copy
import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import timm
import torch
from torch import Tensor

from common.core.errors import UserError
from common.data.augment import Normaliser
from common.data.decoding import MAX_DECODER_THREADS, PREPROCESSING_VERSION, UnreadableImageError
from common.data.setup import TransformConfig
from common.engine.hardware import Hardware
from common.fit.features.intermediate_features import extract_features
from common.fit.features.preprocessing import CropMode, PreprocessedImage, create_decoder, preprocess_image
from common.nn.architecture import Architecture
from common.nn.network import create_network
from common.nn.pretrained import remove_reserved_options, resolve_backbone

MAX_DEFAULT_IMAGE_SIZE, MAX_IMAGE_SIZE = 224, 1024
CHUNK_SIZE = 256  # files decoded at a time


class ImageFeatures(NamedTuple):
    """Of one image, or with a leading axis of many."""

    output: np.ndarray  # float32 (width,): the backbone's output
    intermediate: np.ndarray  # float16 (sum of intermediate_widths,): each intermediate block's mean, of unit norm
    spatial: np.ndarray  # float16: where in the image the deepest intermediate block responds
    thumbnail: np.ndarray
    blank: np.ndarray

    def concatenate_vectors(self) -> Tensor:
        """Float32, in the order of `extract_features`."""
        return torch.from_numpy(np.concatenate([self.output, self.intermediate, self.spatial], -1))

    def select_rows(self, rows: np.ndarray) -> "ImageFeatures":
        return ImageFeatures(*(part[rows] for part in self))


class Encoder:
    def __init__(
        self,
        name: str,
        image_size: int | None,
        hardware: Hardware,
        *,
        weights: Path | bool = True,
        crop_mode: CropMode = "tiles",
        preprocessing_version: int = PREPROCESSING_VERSION,
        backbone_options: dict[str, Any] | None = None,
    ) -> None:
        """`weights` is a file to load, or whether to load the pretrained ones. `backbone_options` go to timm."""
        self.architecture, options, config = resolve_backbone(name)
        size = image_size or min(config.input_size[-1], MAX_DEFAULT_IMAGE_SIZE)
        if backbone_options is None:
            options |= {"img_size": size} if config.fixed_input_size or "img_size" in options else {}
            options |= {"in_chans": 3} if config.input_size[0] != 3 else {}
        self.backbone_options = remove_reserved_options(backbone_options or options)
        self.name, self.crop_mode, self.preprocessing_version = name, crop_mode, preprocessing_version
        self.decode = create_decoder(crop_mode, preprocessing_version)
        self.transform = TransformConfig(image_size=size, keep_aspect=crop_mode == "centre")
        self.set_normalisation(config.mean, config.std)
        self.device, self.bf16 = hardware.device, hardware.uses_bf16("auto")
        self.network = create_network(
            Architecture(backbone=name, pretrained=bool(weights)),
            2,
            size,
            bf16=self.bf16,
            weights_file=weights if isinstance(weights, Path) else None,
            **self.backbone_options,
        ).eval()
        self.network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # Over few tokens, a CPU's fused attention in bf16 is slower than matrix products. Format 1 keeps its rounding.
        if self.device.type == "cpu" and self.bf16 and size <= MAX_DEFAULT_IMAGE_SIZE and crop_mode != "centre":
            for module in self.network.modules():
                if isinstance(module, timm.layers.Attention):
                    module.fused_attn = False  # type: ignore[misc]
        try:
            self.feature_widths = [part.shape[1] for part in self._run_backbone(np.zeros((1, size, size, 3), "u1"))]
        except (RuntimeError, AssertionError, ValueError) as error:
            raise UserError(f"{name} cannot take {size}-pixel images ({error}). Try another --image-size.") from None
        self.width, *self.intermediate_widths, _ = self.feature_widths

    def set_normalisation(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """`mean` and `std` have one value per channel, or one for all."""
        mean, std = (tuple(np.resize(values, 3).tolist()) for values in (mean, std))
        self.transform = replace(self.transform, mean=mean, std=std)  # type: ignore[arg-type]

    def copy_with_weights(self, backbone_state: dict[str, Tensor]) -> Self:
        encoder = copy.deepcopy(self)
        encoder.network.backbone.load_state_dict(backbone_state)
        return encoder

    def compute_fingerprint(self) -> str:
        digest = hashlib.sha256(f"{self.name} {self.transform.image_size}".encode())
        for tensor in self.network.backbone.state_dict().values():
            digest.update(tensor.cpu().flatten().view(torch.uint8).numpy())
        return digest.hexdigest()[:16]

    def encode_files(self, files: Sequence[Path]) -> Iterator[ImageFeatures | UnreadableImageError]:
        """Yields each file's features, or the error that prevented decoding it."""
        preprocess = partial(
            preprocess_image, transform=self.transform, crop_mode=self.crop_mode, version=self.preprocessing_version
        )
        with ThreadPoolExecutor(min(torch.get_num_threads(), MAX_DECODER_THREADS)) as pool:
            for chunk in batched(files, CHUNK_SIZE):
                results = list(pool.map(preprocess, chunk))
                features = self._encode_images([result for result in results if isinstance(result, PreprocessedImage)])
                yield from (next(features) if isinstance(result, PreprocessedImage) else result for result in results)

    def compute_vectors(self, files: Sequence[Path]) -> Tensor:
        """(N, D): each file's concatenated features. Raises the error of the first unreadable file."""
        vectors = []
        for features in self.encode_files(files):
            if isinstance(features, UnreadableImageError):
                raise features
            vectors.append(features.concatenate_vectors())
        return torch.stack(vectors)

    def _encode_images(self, images: list[PreprocessedImage]) -> Iterator[ImageFeatures]:
        tile_counts = np.array([len(image.tiles) for image in images])
        output, *block_means, spatial = (
            np.add.reduceat(part.numpy(), tile_counts.cumsum() - tile_counts) / tile_counts[:, None].astype(np.float32)
            for part in self._run_backbone(np.concatenate([image.tiles for image in images]))
        )
        intermediate = np.concatenate([output[:, :0], *block_means], 1).astype(np.float16)
        for row, image in enumerate(images):
            yield ImageFeatures(
                output[row], intermediate[row], spatial[row].astype(np.float16), image.thumbnail, np.array(image.blank)
            )

    @torch.no_grad()
    def _run_backbone(self, pixels: np.ndarray) -> list[Tensor]:
        """uint8 (B, H, W, 3) to float32 on the CPU: the parts that `extract_features` returns."""
        normalise = Normaliser(self.transform, self.device)
        # Batches that stay in a CPU's cache, or that fill a GPU.
        batch_size = max(1, (2**23 if self.device.type == "cuda" else 2**18) // self.transform.image_size**2)
        # One autocast for all batches, so that it converts the weights once.
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            batches = [
                extract_features(self.network.backbone, normalise(batch))
                for batch in torch.from_numpy(pixels).to(self.device).permute(0, 3, 1, 2).split(batch_size)
            ]
        return [torch.cat(parts).cpu() for parts in zip(*batches, strict=True)]
