"""Segments an object from the robot's own arm, both of which differ from the empty scene.

The training is self-supervised. Pixels that change when an object is put on the table belong to the object, and pixels
that change when the arm leaves its park pose belong to the arm. Composites of the two show an object that the arm
occludes, and its complete mask is known.
"""

from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from learning.common.networks import minimize_loss
from learning.reach.fixation.localization import IMAGE_SIZE, find_changed_pixels

CHANNEL_COUNT = 12
CROP_SIZE = 28  # [px] of a downsampled image
MAX_COMPOSITE_COUNT = 4000
BATCH_SIZE = 8
ANOMALY_THRESHOLD = 0.05  # of full scale; approximately the error at which the background model reports an anomaly


class SceneImages(NamedTuple):
    """Three images (height, width, 3) from one camera in one head pose."""

    empty: np.ndarray
    with_object: np.ndarray
    with_arm: np.ndarray


class ObjectSegmenter(nn.Sequential):
    """A small dilated convolutional network."""

    def __init__(self) -> None:
        layers = [nn.Conv2d(7, CHANNEL_COUNT, 3, padding=1)]
        layers += [
            nn.Conv2d(CHANNEL_COUNT, CHANNEL_COUNT, 3, padding=dilation, dilation=dilation) for dilation in (1, 2, 4, 1)
        ]
        hidden_modules = [module for layer in layers for module in (layer, nn.ReLU())]
        super().__init__(*hidden_modules, nn.Conv2d(CHANNEL_COUNT, 2, 1))
        for layer in layers:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def compute_logits(self, image: Tensor, background: Tensor, anomaly: Tensor) -> Tensor:
        """Return two logits per pixel: the presence of an object, visible or occluded, and the fraction it covers."""
        return self(torch.cat([(3 * image - 1.5) * anomaly, 3 * (image - background) * anomaly, anomaly], 1))


def fit_segmenter(scenes: list[SceneImages], step_count: int, rng: np.random.Generator) -> ObjectSegmenter:
    """Return a segmenter trained for `step_count` optimizer steps on composites of `scenes`."""
    composites = _build_composites(scenes, min(MAX_COMPOSITE_COUNT, 3 * step_count), rng)
    segmenter = ObjectSegmenter()

    def compute_loss(_progress: float) -> Tensor:
        batch = composites[torch.randint(len(composites), (BATCH_SIZE,))].permute(0, 3, 1, 2) / 255
        gains = (0.1 * torch.randn(BATCH_SIZE, 3, 1, 1) + 0.15 * torch.randn(BATCH_SIZE, 1, 1, 1)).exp()
        image, background, coverage = batch[:, :3] * gains, batch[:, 3:6] * gains, batch[:, 6:]
        error = (image - background).square().mean(1, keepdim=True).sqrt()
        anomaly = (error / (ANOMALY_THRESHOLD * (0.6 + torch.rand(BATCH_SIZE, 1, 1, 1))) - 1).clamp(0, 1)
        labels = torch.cat([(coverage > 0.05).float(), coverage], 1)
        weights = (anomaly + 0.02) * (1 + 2 * labels[:, :1])
        logits = segmenter.compute_logits(image, background, anomaly)
        return 10 * F.binary_cross_entropy_with_logits(logits, labels, weights)

    minimize_loss(compute_loss, segmenter.parameters(), step_count, 0.005)
    return segmenter.requires_grad_(False)


def _build_composites(scenes: list[SceneImages], composite_count: int, rng: np.random.Generator) -> Tensor:
    """Return uint8 (composite_count, CROP_SIZE, CROP_SIZE, 7): composite, background and object coverage."""
    image_size = len(scenes[0].empty)
    crop_size = CROP_SIZE * image_size // IMAGE_SIZE
    cutouts = [
        (np.argwhere(mask), scene.with_object[mask])
        for scene in scenes
        if (mask := find_changed_pixels(scene.empty, scene.with_object)).any()
    ]
    arm_masks = [find_changed_pixels(scene.empty, scene.with_arm) for scene in scenes]
    # Crops are centered on edge pixels, so thin fingers are sampled as often as the much larger links.
    arm_edges = [np.argwhere(cv2.Laplacian(mask.view(np.uint8), cv2.CV_16S) < 0) for mask in arm_masks]
    composites = []
    for scene_index in rng.integers(len(scenes), size=composite_count):
        scene, edges = scenes[scene_index], arm_edges[scene_index]
        center = rng.choice(edges) if len(edges) and rng.random() < 0.9 else rng.integers(image_size, size=2)
        top, left = corner = (center - crop_size // 2).clip(0, image_size - crop_size)
        window = np.s_[top : top + crop_size, left : left + crop_size]
        background = scene.empty[window]
        composite, coverage = background.copy(), np.zeros((crop_size, crop_size), np.uint8)
        for offset_std in (0.06 * crop_size, 0.3 * crop_size) if cutouts and rng.random() < 0.8 else ():
            pixels, colors = cutouts[rng.integers(len(cutouts))]
            colors = colors[:, rng.permutation(3)] if rng.random() < 0.4 else colors
            pixels = (pixels + (center - corner + rng.normal(0, offset_std, 2) - pixels.mean(0)).round()).astype(int)
            is_inside = ((pixels >= 0) & (pixels < crop_size)).all(1)
            composite[*pixels[is_inside].T] = colors[is_inside]
            coverage[*pixels[is_inside].T] = 255
        is_arm_visible = arm_masks[scene_index][window] & ((coverage == 0) | (rng.random() < 0.7))
        cv2.copyTo(scene.with_arm[window], is_arm_visible.view(np.uint8), composite)
        layers = [
            cv2.resize(layer, (CROP_SIZE, CROP_SIZE), interpolation=cv2.INTER_AREA)
            for layer in (composite, background, coverage)
        ]
        composites.append(np.dstack(layers))
    return torch.from_numpy(np.stack(composites))
