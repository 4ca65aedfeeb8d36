"""Segment an orthomosaic with another library, in the way that its manual recommends.

This script runs in the environment that has geoai-py and MONAI, which need not have agriuq.

python peer.py geoai|monai WEIGHTS MOSAIC OUT TILE OVERLAP
"""

import sys

import rasterio
import segmentation_models_pytorch as smp
import torch
from safetensors.torch import load_file

BATCH = 4


def main(peer: str, weights: str, mosaic: str, out: str, tile: int, overlap: int) -> None:
    """Run the U-Net through the peer's sliding-window inference, and write the class raster."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    tensors = load_file(weights, str(device))
    mean, std = tensors.pop("mean"), tensors.pop("std")
    classes = len(tensors["segmentation_head.0.bias"])
    model = smp.Unet("tu-resnet18", encoder_weights=None, classes=classes).to(device).eval()
    model.load_state_dict(tensors)
    model.register_forward_pre_hook(lambda _, inputs: (inputs[0] - mean) / std)
    if peer == "geoai":
        from geoai.train import semantic_inference_on_geotiff

        semantic_inference_on_geotiff(
            model, mosaic, out, tile, overlap, BATCH, num_classes=classes, device=device, quiet=True
        )
        return
    from monai.inferers import sliding_window_inference

    with rasterio.open(mosaic) as source, torch.no_grad():
        image = torch.from_numpy(source.read())[None] / 255
        profile = source.profile
        scores = sliding_window_inference(
            image, tile, BATCH, model, overlap / tile, mode="gaussian", sw_device=device
        )
    grid = {key: profile[key] for key in ("height", "width", "crs", "transform")}
    with rasterio.open(out, "w", "GTiff", count=1, dtype="uint8", **grid) as target:
        target.write(scores.argmax(1).byte().numpy())


if __name__ == "__main__":
    peer, weights, mosaic, out, tile, overlap = sys.argv[1:]
    main(peer, weights, mosaic, out, int(tile), int(overlap))
