"""Perceptual metrics from VGG-16 features. Lower is better for all of them.

Requires torch, safetensors and huggingface_hub, and the calibration weights shipped with lpips and DISTS-pytorch.
"""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional as F

torch.set_grad_enabled(False)

VGG_STAGE_LAYERS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1)
IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1)
QUANTILES = np.linspace(0.005, 0.995, 100)


@cache
def _load_vgg_weights():
    return load_file(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors"))


@cache
def _load_calibration(package, name):
    return torch.load(Path(find_spec(package).origin).parent / name, map_location="cpu")


def _to_tensor(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None].float() / 255


def _max_pool(x):
    return F.max_pool2d(x, 2)


def _l2_pool(x):
    taps = torch.tensor([0.25, 0.5, 0.25])
    kernel = torch.outer(taps, taps).expand(x.shape[1], 1, 3, 3)
    return (F.conv2d(x * x, kernel, stride=2, padding=1, groups=x.shape[1]) + 1e-12).sqrt()


def _convolve(x, layer):
    return F.conv2d(
        x, _load_vgg_weights()[f"features.{layer}.weight"], _load_vgg_weights()[f"features.{layer}.bias"], padding=1
    ).relu()


def _extract_features(image, pool=_max_pool, stage_count=5):
    x, features = (_to_tensor(image) - IMAGENET_MEAN) / IMAGENET_STD, []
    for stage in VGG_STAGE_LAYERS[:stage_count]:
        x = pool(x) if features else x
        for layer in stage:
            x = _convolve(x, layer)
        features.append(x)
    return features


def compute_lpips(a, b):
    """Compute the VGG variant of LPIPS (Zhang et al. 2018) between two RGB uint8 images."""
    weights = _load_calibration("lpips", "weights/v0.1/vgg.pth")
    return sum(
        float(F.conv2d((F.normalize(x) - F.normalize(y)) ** 2, weights[f"lin{i}.model.1.weight"]).mean())
        for i, (x, y) in enumerate(zip(_extract_features(a), _extract_features(b), strict=True))
    )


def compute_dists(a, b):
    """Compute DISTS (Ding et al. 2020), which tolerates resampled texture and penalizes blur."""
    weights = _load_calibration("DISTS_pytorch", "weights.pt")
    alpha, beta = weights["alpha"].flatten(), weights["beta"].flatten()
    means, structures = [], []
    for x, y in zip(
        [_to_tensor(a), *_extract_features(a, _l2_pool)], [_to_tensor(b), *_extract_features(b, _l2_pool)], strict=True
    ):
        x, y = x[0].flatten(1), y[0].flatten(1)
        mx, my = x.mean(1), y.mean(1)
        covariance = (x * y).mean(1) - mx * my
        means.append((2 * mx * my + 1e-6) / (mx**2 + my**2 + 1e-6))
        structures.append((2 * covariance + 1e-6) / (x.var(1, correction=0) + y.var(1, correction=0) + 1e-6))
    return float(1 - (alpha @ torch.cat(means) + beta @ torch.cat(structures)) / (alpha.sum() + beta.sum()))


def _flatten_interior(feature, level):
    margin = 24 >> level
    return feature[0, :, margin:-margin, margin:-margin].flatten(1).T


def compute_texture_scores(example, grown):
    """Score the synthesized texture `grown` against `example`.

    style: sliced Wasserstein distance between the features of the two images, relative to their spread.

    seams: distance to the nearest example feature at any shift, averaged over the worst tenth of the output.

    copied: the largest area copied at one offset, as a fraction of the example's area.
    """
    generator = torch.Generator().manual_seed(0)
    example_features, grown_features = (
        _extract_features(example, stage_count=4),
        _extract_features(grown, stage_count=4),
    )
    style = []
    for level, (x, y) in enumerate(zip(example_features, grown_features, strict=True)):
        x, y = _flatten_interior(x, level), _flatten_interior(y, level)
        directions = F.normalize(torch.randn(x.shape[1], 32, generator=generator), dim=0)
        qx, qy = (np.sort((f @ directions).T.numpy())[:, (QUANTILES * len(f)).astype(int)] for f in (x, y))
        style.append(np.abs(qx - qy).mean() / qx.std(1).mean())
    seams = _compute_seam_score(example, grown_features[1])
    return {"style": float(np.mean(style)), "seams": seams, "copied": _compute_largest_copy(example, grown)}


def _compute_seam_score(example, second_stage):
    """Score seams on relu3_1 (24 px receptive field). The example is pooled at all 16 shifts, so copies score 0."""
    shifts = [(y, x) for y in (0, 1) for x in (0, 1)]
    stages = [_extract_features(example[y:, x:], stage_count=2)[1] for y, x in shifts]
    example_features = torch.cat(
        [_compute_relu3_1(stage[..., y:, x:])[0].flatten(1).T for stage in stages for y, x in shifts]
    )
    queries = _flatten_interior(_compute_relu3_1(second_stage), 2)[::5]
    nearest = torch.cat([1 - (batch @ example_features.T).amax(1) for batch in queries.split(512)])
    return float(nearest.topk(len(nearest) // 10).values.mean())


def _compute_relu3_1(second_stage):
    return F.normalize(_convolve(_max_pool(second_stage), VGG_STAGE_LAYERS[2][0]))


def _compute_largest_copy(example, grown, patch_size=10, stride=12):
    windows = F.unfold(_to_tensor(example), patch_size)[0]
    queries = F.unfold(_to_tensor(grown), patch_size, stride=stride)[0].T
    norms = (windows**2).sum(0)
    nearest_indices = torch.cat([(norms - 2 * batch @ windows).argmin(1) for batch in queries.split(256)]).numpy()
    source = np.stack(np.divmod(nearest_indices, example.shape[1] - patch_size + 1))
    target = stride * np.stack(np.divmod(np.arange(len(nearest_indices)), (grown.shape[1] - patch_size) // stride + 1))
    count = np.unique(source - target, axis=1, return_counts=True)[1].max()
    return float(count * stride**2 / (example.shape[0] * example.shape[1]))


def compute_padded_bbox(hole_mask, margin=16):
    rows, columns = np.nonzero(hole_mask)
    return np.s_[
        max(rows.min() - margin, 0) : rows.max() + margin, max(columns.min() - margin, 0) : columns.max() + margin
    ]


def compute_fill_scores(ground_truth, hole_mask, filled):
    """Compute LPIPS and DISTS against the ground truth, on the hole's bounding box with a 16 px margin."""
    bbox = compute_padded_bbox(hole_mask)
    return {
        "lpips": compute_lpips(ground_truth[bbox], filled[bbox]),
        "dists": compute_dists(ground_truth[bbox], filled[bbox]),
    }
