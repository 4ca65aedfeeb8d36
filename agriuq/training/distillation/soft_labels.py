"""What a student learns from: its teacher's predictions, made once and kept on disk."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, product, zip_longest
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from agriuq.config.schema import Config
from agriuq.datasets.base import Sample
from agriuq.datasets.check.checks import DatasetReport
from agriuq.errors import UserError
from agriuq.files import publishing_path
from agriuq.geo.images import image_size, open_image
from agriuq.geo.resampling import resize_square
from agriuq.geo.source import MemorySource
from agriuq.geo.windows import Window
from agriuq.inference.predictor import Predictor
from agriuq.models.student import FLOOR, UNCERTAINTY_OUTPUTS
from agriuq.progress import progress, warn
from agriuq.run.manifest import BackboneIdentity, Teacher
from agriuq.seeds import SeedUse, derive_seed
from agriuq.training.batches import StepBatches

_LONGEST_SIDE = 1024
_ZOOM = 0.8
_USUAL_SHARE = -3.5
"""The logit of 3%, about the part of the total that is epistemic."""


@dataclass(frozen=True)
class _Part:
    image: Path
    window: Window
    bands: Sequence[int] | None

    def touches(self, sample: Sample) -> bool:
        return sample.window is None or self.window.meets(sample.window)


class DistillationDataset:
    """Parts of the training images and of unlabelled ones, in turns, up to a number of pixels."""

    labels = 1
    starts_from_teacher = False

    def __init__(
        self,
        teacher: Predictor,
        unlabelled: Sequence[Path],
        bands: Sequence[int] | None,
        megapixels: float,
    ) -> None:
        self.teacher, self.unlabelled, self.bands = teacher, unlabelled, bands
        self.room = megapixels * 1e6
        self.files: list[Path] = []
        self.areas: list[int] = []
        self._parts: list[_Part] = []

    def plan(self, found: DatasetReport, seed: int) -> Teacher:
        """Val and test images are left out, even where they are given as unlabelled."""
        run, random = self.teacher.run, np.random.default_rng(derive_seed(seed, SeedUse.LESSON, 0))
        same_classes = list(found.dataset.classes) == run.manifest.classes
        if not same_classes or found.input_spec.bands != run.manifest.input_spec.bands:
            raise UserError(
                f"The data has other classes or bands than {run.path} was trained on. "
                "Give its training data with --set data.root=FOLDER."
            )
        known = [p for s in found.splits["train"] for p in self._cut(s.image, s.window, None)]
        new = [p for path in self.unlabelled for p in self._cut(path, None, self.bands)]
        unseen: dict[Path, list[Sample]] = {}
        for sample in chain(found.splits.get("val", []), found.splits.get("test", [])):
            unseen.setdefault(sample.image.resolve(), []).append(sample)
        if {s.name for group in unseen.values() for s in group} & {*run.manifest.splits["train"]}:
            warn("The teacher trained on images that are now in val or test: scores will flatter.")
        allowed = [p for p in new if not any(map(p.touches, unseen.get(p.image.resolve(), [])))]
        if len(allowed) < len(new):
            warn("Unlabelled images that belong to val or test are left out.")
        piles = ([parts[i] for i in random.permutation(len(parts))] for parts in (known, allowed))
        self._parts = [part for pair in zip_longest(*piles) for part in pair if part]
        state = run.files, self.teacher.calibration, self.room, self._parts
        return Teacher(
            method=run.manifest.config.method.name,
            members=self.teacher.backend.member_count,
            digest=hashlib.sha256(repr(state).encode()).hexdigest(),
        )

    @torch.no_grad()
    def init_from_teacher(
        self, tensors: Mapping[str, Tensor], family: str, backbone: BackboneIdentity
    ) -> None:
        """On its teacher's backbone, a student begins with all that fits of the last member."""
        run, known = self.teacher.run, {}
        manifest = run.manifest
        kin = manifest.config.model.family, manifest.backbone.fingerprint
        self.starts_from_teacher = (family, backbone.fingerprint) == kin
        if self.starts_from_teacher:
            known = run.tensors(manifest.shared) | run.tensors(manifest.members[-1])
        for key, tensor in tensors.items():
            part = tensor[:-UNCERTAINTY_OUTPUTS] if key.startswith("head.") else tensor
            if key in known and known[key].shape == part.shape:
                part.copy_(known[key])
            if key.startswith("head.") and key.endswith(".bias"):
                tensor[-UNCERTAINTY_OUTPUTS:] = _USUAL_SHARE

    def prepare(self, folder: Path) -> None:
        """Lessons that are already in the folder stand."""
        total = math.ceil(min(self.room, sum(map(self._area, self._parts))))
        with progress("Asking the teacher", total) as advance:
            for number, part in enumerate(self._parts):
                if (left := total - sum(self.areas)) <= 0:
                    break
                if (file := folder / f"{number}.npy").exists() or self._write_soft_labels(
                    part, file
                ):
                    self.files.append(file)
                    self.areas.append(self._area(part))
                    advance(min(self._area(part), left))

    def __len__(self) -> int:
        return len(self.files)

    def batches(self, config: Config, policy: str, crop: int) -> StepBatches:
        return _SoftLabelBatches(self, config, crop)

    def _area(self, part: _Part) -> int:
        classifies = self.teacher.task == "classification"
        return self.teacher.settings.tile**2 if classifies else part.window.area

    def _cut(
        self, image: Path, window: Window | None, bands: Sequence[int] | None
    ) -> Iterator[_Part]:
        """Into equal parts or, for a classifier, into the whole and four closer views."""
        window = window or Window(0, 0, *image_size(image))
        ends = (window.top, window.bottom), (window.left, window.right)
        spans: list[Sequence[tuple[int, int]]]
        if self.teacher.task == "classification":
            yield _Part(image, window, bands)
            spans = [[(0, math.ceil(_ZOOM * n)), (n - math.ceil(_ZOOM * n), n)] for _, n in ends]
        else:
            cuts = (np.linspace(a, b, math.ceil((b - a) / _LONGEST_SIDE) + 1) for a, b in ends)
            spans = [list(pairwise(map(int, along))) for along in cuts]
        for (top, bottom), (left, right) in product(*spans):
            yield _Part(image, Window(top, left, bottom, right), bands)

    def _write_soft_labels(self, part: _Part, file: Path) -> bool:
        with open_image(part.image, part.bands, self.teacher.input_spec) as source:
            pixels, valid = source.read_bytes(part.window)
        if not valid.any():
            return False
        held = MemorySource(pixels, valid)
        said = self.teacher.whole(held)
        if self.teacher.task == "classification":
            pixels = self.teacher.square(held)
        else:
            pixels = np.where(valid[..., None], pixels, pixels[valid].mean(0).astype(np.uint8))
        taught = np.log(np.stack([*said.probabilities, said.epistemic, said.variance]) + FLOOR)
        layout = [("pixels", np.uint8, pixels.shape), ("taught", np.float16, taught.shape)]
        with publishing_path(file) as draft, draft.open("wb") as content:
            np.save(content, np.array([(pixels, taught)], layout))
        return True


class _SoftLabelBatches(StepBatches):
    """Crops and, for a student that has all to learn, flips and quarter turns.

    A teacher's epistemic map changes when the image is turned, so turns blur what is taught.
    """

    def __init__(self, soft_labels: DistillationDataset, config: Config, crop: int) -> None:
        super().__init__(config, crop)
        self.files, self.turned = soft_labels.files, not soft_labels.starts_from_teacher
        self.task = config.task
        self.chances = np.divide(soft_labels.areas, sum(soft_labels.areas))

    def _view(self, draw: int) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(derive_seed(self.seed, SeedUse.CROP, draw))
        lesson = np.load(self.files[random.choice(len(self.files), p=self.chances)], "r")
        pixels, taught = lesson["pixels"][0], lesson["taught"][0]
        turns, step = int(random.integers(4)), int(random.choice([-1, 1]))
        turns, step = (turns, step) if self.turned else (0, 1)
        if self.task == "classification":
            pixels = np.rot90(resize_square(pixels, self.crop)[::step], turns)
            return pixels / np.float32(255), taught.astype(np.float32)
        # A corner may be drawn outside and moved in, or the borders would hardly ever be seen.
        reach = np.maximum(np.subtract(pixels.shape[:2], self.crop), 0)
        top, left = random.integers(-self.crop // 4, reach + self.crop // 4).clip(0, reach)
        views = []
        for values in (pixels, np.moveaxis(taught, 0, -1)):
            part = values[top : top + self.crop, left : left + self.crop]
            padding = [(0, self.crop - side) for side in part.shape[:2]]
            views.append(np.rot90(np.pad(part, [*padding, (0, 0)], "symmetric")[::step], turns))
        return views[0] / np.float32(255), np.moveaxis(views[1], -1, 0).astype(np.float32, "C")
