"""The soft labels that a student learns from: its teacher's predictions, cached on disk."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import accumulate, pairwise, product, zip_longest
from operator import itemgetter
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from agriuq.config.schema import IGNORE, Config
from agriuq.datasets.base import Example, Sample, SampleLabels
from agriuq.datasets.check.checks import DatasetReport
from agriuq.datasets.loading import window_blocks
from agriuq.digests import digest
from agriuq.errors import UserError
from agriuq.files import publishing_path
from agriuq.geo.images import image_size, open_image, open_raster
from agriuq.geo.nodata_filling import fill_nodata
from agriuq.geo.resampling import resize_square, scaled_shape
from agriuq.geo.windows import Window
from agriuq.inference.predictor import Predictor
from agriuq.models.centres import CENTRES, CENTRES_VARIANCE
from agriuq.models.heads import CLASSES, LOG_OFFSET, SOFT_LABELS, UNCERTAINTY, UncertaintyHead
from agriuq.progress import progress, warn
from agriuq.run.manifest import BackboneIdentity, Teacher
from agriuq.run.networks import load_members, read_tensors
from agriuq.seeds import SeedUse, derive_seed
from agriuq.shifts.variation import vary
from agriuq.training.batches import StepBatches, View
from agriuq.training.centres import centre_maps
from agriuq.uncertainty import Floats, Prediction

_MEGAPIXELS, _LITE_MEGAPIXELS = 64, 20
"""The default budgets. A `lite` student trains so fast that its teacher would take most time."""
_LABELS_ALONE = 64
"""The most megapixels of training images that are kept beyond the budget, for their true labels."""
_LONGEST_SIDE, _LEAST_SCALE = 1024, 1 / 4
"""The side of a part at the working scale. Below that scale, parts get smaller to bound memory."""
_ZOOM = 0.8
_AIMED_SHARE, _AIM_OFFSET = 0.5, 0.4
"""The share of the crops that lie around a plant, and how far off their middle it is at most."""
_INITIAL_SHARE_LOGIT = -3.5
"""The logit of 3%, which is about the share of total uncertainty that is epistemic."""


@dataclass(frozen=True)
class _Part:
    """A window of an image for which the teacher makes one file of soft labels."""

    image: Path
    window: Window
    bands: Sequence[int] | None
    nodata: float | None = None
    sample: Sample | None = None
    """The training sample that it was cut from, or None for an unlabelled image."""
    ground_resolution: float | None = None

    def read_labels(self) -> SampleLabels:
        """Return the part's true labels and instances. In an unlabelled image, all is ignored."""
        if self.sample is None:
            return SampleLabels(np.full(self.window.shape, IGNORE, np.uint8), None)
        found = self.sample.read_all_labels()
        rows, columns = self.window.within(self.sample.window or Window(0, 0, *found.labels.shape))
        instances = found.instances
        if instances:
            points = instances.points - (columns.start, rows.start)
            instances = instances.moved(instances.mask[rows, columns], points)
        return SampleLabels(found.labels[rows, columns], instances)

    def touches(self, sample: Sample) -> bool:
        """Tell whether this part overlaps a sample of the same image."""
        return sample.window is None or self.window.intersects(sample.window)


def _without_overlap(parts: Sequence[_Part], samples: Sequence[Sample]) -> list[_Part]:
    """Return the parts that share no pixel with any of the samples."""
    by_image: dict[Path, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_image[sample.image.resolve()].append(sample)
    return [part for part in parts if not any(map(part.touches, by_image[part.image.resolve()]))]


def _in_equal_areas(*groups: Sequence[_Part]) -> list[_Part]:
    """Interleave groups of parts, so that any first few hold about the same area of each group."""
    starts: list[tuple[int, _Part]] = []
    for parts in groups:
        areas_before = accumulate((part.window.area for part in parts), initial=0)
        starts += zip(areas_before, parts, strict=False)
    return [part for _, part in sorted(starts, key=itemgetter(0))]


class DistillationDataset:
    """The images and soft labels that a student trains on, up to a budget of pixels.

    Parts of the training images alternate with parts of unlabelled ones. `plan` chooses the parts,
    and `prepare` generates their soft labels.
    """

    heads = (UNCERTAINTY,)
    """The heads that the soft labels teach, besides the classes and the teacher's centres."""
    labels = 1
    """The divisor of the KL term, which stands in for the number of training labels."""
    starts_from_teacher = False
    """Whether the student has its teacher's backbone, and so begins with its weights."""

    def __init__(
        self,
        teacher: Predictor,
        unlabelled: Sequence[Path],
        bands: Sequence[int] | None,
        megapixels: float | None,
        nodata: float | None = None,
    ) -> None:
        self.teacher = teacher
        self.unlabelled = unlabelled
        self.bands = bands
        self.nodata = nodata
        self.megapixels = megapixels
        self.max_pixels = 0.0
        self.with_labels = False
        """Whether the student learns the true labels beside the soft ones."""
        self._has_strokes = False
        self.files: list[Path] = []
        self.areas: list[int] = []
        self._parts: list[_Part] = []

    def plan(self, report: DatasetReport, config: Config) -> Teacher:
        """Choose and shuffle the parts to label, and return the manifest's entry for the teacher.

        To prevent data leakage, val and test images are left out even where they are given as
        unlabelled.
        """
        run = self.teacher.run
        self.with_labels = config.model.family == "lite" and config.task == "segmentation"
        self._has_strokes = bool(report.dataset.strokes)
        default_megapixels = _LITE_MEGAPIXELS if self.with_labels else _MEGAPIXELS
        self.max_pixels = (self.megapixels or default_megapixels) * 1e6
        random = np.random.default_rng(derive_seed(config.seed, SeedUse.SOFT_LABELS, 0))
        if list(report.dataset.classes) != run.manifest.classes:
            raise UserError(
                f"The data has other classes than {run.path} was trained on. "
                "Give its training data with --set data.root=FOLDER."
            )
        training: list[_Part] = []
        for sample in report.splits["train"]:
            parts = self._cut(sample.image, sample.window, None, sample.ground_resolution)
            training.extend(replace(part, sample=sample) for part in parts)
        unlabelled: list[_Part] = []
        for path in self.unlabelled:
            parts = self._cut(path, None, self.bands, None)
            unlabelled.extend(replace(part, nodata=self.nodata) for part in parts)

        held_out = [*report.splits.get("val", []), *report.splits.get("test", [])]
        held_out += window_blocks(config.data)
        if {sample.name for sample in held_out} & set(run.manifest.splits["train"]):
            warn(
                "The teacher trained on images that are now in val or test (data leakage), so "
                "the student's scores will be too high."
            )
        allowed = _without_overlap(unlabelled, held_out)
        if len(allowed) < len(unlabelled):
            warn("Unlabelled images that belong to val, test or a check window are left out.")

        training = [training[i] for i in random.permutation(len(training))]
        allowed = [allowed[i] for i in random.permutation(len(allowed))]
        if self.with_labels:
            self._parts = _in_equal_areas(training, allowed)
        else:
            self._parts = [part for pair in zip_longest(training, allowed) for part in pair if part]
        chosen = [
            (part.image, *map(int, astuple(part.window)), part.bands, part.nodata)
            for part in self._parts
        ]
        return Teacher(
            method=run.manifest.config.method.name,
            members=self.teacher.backend.member_count,
            digest=digest(teacher=self.teacher.signature, pixels=self.max_pixels, parts=chosen),
        )

    @torch.no_grad()
    def init_from_teacher(
        self, tensors: Mapping[str, Tensor], family: str, backbone: BackboneIdentity
    ) -> None:
        """Initialise a student's tensors in place, from its teacher where they share a backbone.

        Such a student gets every tensor of the teacher's last member that fits its own, with the
        adapters merged where it has none of its own. Its last layer begins with the
        teacher's channels. The uncertainty outputs of any student begin at a typical share.
        """
        run = self.teacher.run
        manifest = run.manifest
        self.starts_from_teacher = (
            family == manifest.config.model.family
            and backbone.fingerprint == manifest.backbone.fingerprint
        )
        teacher_tensors = {}
        if self.starts_from_teacher:
            stored = read_tensors(run, manifest.shared) | read_tensors(run, manifest.members[-1])
            merged = load_members(run, backbone.name, deterministic=True)[-1].tensors()
            adapted = {key.rpartition(".")[0] for key in tensors.keys() - merged.keys()}
            teacher_tensors = stored | {
                key: tensor
                for key, tensor in merged.items()
                if key.rpartition(".")[0] not in adapted
            }
        for key in tensors.keys() & teacher_tensors.keys():
            taught = teacher_tensors[key]
            part = tensors[key][: len(taught)] if key.startswith("head.") else tensors[key]
            if part.shape == taught.shape:
                part.copy_(taught)
        biases = [key for key in tensors if key.startswith("head.") and key.endswith(".bias")]
        if biases:
            tensors[biases[-1]][-UncertaintyHead.channels :] = _INITIAL_SHARE_LOGIT

    def prepare(self, folder: Path) -> None:
        """Write the soft labels of the planned parts into `folder`, until the budget is spent.

        A student that learns the true labels also gets further training images, with those alone.
        Files that an interrupted training left there are reused.
        """
        total = math.ceil(min(self.max_pixels, sum(map(self._area, self._parts))))
        with progress("Generating soft labels", total) as advance:
            for number, part in enumerate(self._parts):
                remaining = total - sum(self.areas)
                has_use_for_labels = self.with_labels and part.sample is not None
                if remaining <= 0 and not (has_use_for_labels and -remaining < _LABELS_ALONE * 1e6):
                    continue
                file = folder / f"{number}.npy"
                if file.exists() or self._write_part(part, file, asks_teacher=remaining > 0):
                    self.files.append(file)
                    self.areas.append(self._area(part))
                    if remaining > 0:
                        advance(min(self._area(part), remaining))

    def __len__(self) -> int:
        return len(self.files)

    def batches(self, config: Config, policy: str, crop: int) -> StepBatches:
        """Return the batches of `crop` × `crop` views with soft labels. `policy` is not used."""
        return _SoftLabelBatches(self, config, crop)

    def _area(self, part: _Part) -> int:
        """Return the number of pixels that the teacher sees of a part."""
        if self.teacher.task == "classification":
            return self.teacher.settings.tile**2
        scale = self.teacher.input_spec.scale_for(part.ground_resolution)
        return math.prod(scaled_shape(part.window.shape, scale))

    def _cut(
        self, image: Path, window: Window | None, bands: Sequence[int] | None, gsd: float | None
    ) -> Iterator[_Part]:
        """Yield an image's parts: an even grid or, for a classifier, the whole and four corners.

        `gsd` is the image's ground sampling distance, if a config states it.
        """
        with open_raster(image) as raster:
            gsd = gsd or raster.ground_resolution
        longest_side = _LONGEST_SIDE / max(self.teacher.input_spec.scale_for(gsd), _LEAST_SCALE)
        window = window or Window(0, 0, *image_size(image))
        ends = (window.top, window.bottom), (window.left, window.right)
        spans: list[list[tuple[int, int]]] = []
        if self.teacher.task == "classification":
            yield _Part(image, window, bands)
            for _, length in ends:
                side = math.ceil(_ZOOM * length)
                spans.append([(0, side), (length - side, length)])
        else:
            for start, stop in ends:
                count = math.ceil((stop - start) / longest_side)
                cuts = [int(cut) for cut in np.linspace(start, stop, count + 1)]
                spans.append(list(pairwise(cuts)))
        for (top, bottom), (left, right) in product(*spans):
            yield _Part(image, Window(top, left, bottom, right), bands, ground_resolution=gsd)

    def _write_part(self, part: _Part, file: Path, asks_teacher: bool) -> bool:
        """Save a part's pixels with its soft labels, or return False if it is all nodata.

        The soft labels `(classes + 2, ...)` are the logarithms of the teacher's probabilities, its
        epistemic uncertainty and its variance, or NaN unless it `asks_teacher`. Any
        `_centre_targets` follow them, and `with_labels` adds the true labels last. The file also
        lists the plants in those centre maps, as rows of a class's index, x and y.
        """
        with open_image(part.image, part.bands, self.teacher.input_spec, part.nodata) as source:
            pixels, valid = source.read_uint8(part.window)
        if not valid.any():
            return False
        if self.teacher.task == "segmentation":
            pixels = fill_nodata(pixels, valid)
        labels = np.full(valid.shape, IGNORE, np.uint8)
        instances = None
        if self.with_labels:
            truth = part.read_labels()
            instances = truth.instances
            # Strokes and a draft label mostly soil. The teacher knows more than they show.
            if not self._has_strokes:
                labels[valid] = truth.labels[valid]
        example = Example(pixels, labels, valid, part.ground_resolution, instances=instances)
        example = example.resampled(self.teacher.input_spec)
        prediction = self.teacher.whole(example.source) if asks_teacher else None
        if prediction:
            outputs = [*prediction.probabilities, prediction.epistemic, prediction.variance]
            targets = np.log(np.stack(outputs) + LOG_OFFSET)
        else:
            channels = len(self.teacher.class_names) + UncertaintyHead.channels
            targets = np.full((channels, *example.valid.shape), np.nan, np.float16)
        classifies = self.teacher.task == "classification"
        pixels = self.teacher.square(example.source) if classifies else example.pixels
        plants: list[tuple[int, float, float]] = []
        if self.teacher.run.manifest.centres:
            centres, deviations = self._centre_targets(example, prediction)
            targets = np.concatenate([targets, centres, deviations])
            finders = self.teacher.finders(1)
            for (label, finder), density in zip(finders.items(), centres, strict=True):
                found = finder.find(density).plants(finder.threshold)
                plants += [(label, x, y) for x, y in found.points]
        if self.with_labels:
            targets = np.concatenate([targets, [example.labels]])
        layout = [
            ("pixels", np.uint8, pixels.shape),
            ("taught", np.float16, targets.shape),
            ("plants", np.float32, (len(plants), 3)),
        ]
        with publishing_path(file) as draft, draft.open("wb") as content:
            np.save(content, np.array([(pixels, targets, np.reshape(plants, (-1, 3)))], layout))
        return True

    def _centre_targets(
        self, example: Example, prediction: Prediction | None
    ) -> tuple[Floats, Floats]:
        """Return the centre maps to learn and the teacher's standard deviations, NaN if unknown.

        Where both the teacher's map and the true one are known, it is their mean. That gives the
        gradient of the mean of a loss on each.
        """
        sigmas = {counted.label: counted.sigma for counted in self.teacher.run.manifest.centres}
        true = centre_maps(example.instances, sigmas, example.valid.shape)
        true[:, ~example.counted_area] = np.nan
        if prediction is None:
            return true, np.full_like(true, np.nan)
        assert prediction.centres is not None and prediction.centres_variance is not None
        centres = np.where(np.isnan(true), prediction.centres, (true + prediction.centres) / 2)
        return centres, np.sqrt(prediction.centres_variance)


class _SoftLabelBatches(StepBatches):
    """Batches of random crops with the targets of a student's heads.

    Only a student that does not begin from its teacher also gets flips and quarter turns. A
    teacher's epistemic map changes when the image is turned, so turning blurs the soft labels.
    Counted plants may be sparse, so some crops are aimed at them, equally often for each class.
    """

    def __init__(self, soft_labels: DistillationDataset, config: Config, crop: int) -> None:
        super().__init__(config, crop)
        self.files = soft_labels.files
        self.augments = not soft_labels.starts_from_teacher
        self.task = config.task
        self.classes = len(soft_labels.teacher.class_names)
        self.with_labels = soft_labels.with_labels
        self.chances = np.divide(soft_labels.areas, sum(soft_labels.areas))
        self.counted = len(soft_labels.teacher.run.manifest.centres)
        self.plants: dict[int, list[tuple[Path, float, float]]] = defaultdict(list)
        """The file, the row and the column of each plant, by its class."""
        for file in self.files if self.counted else ():
            for label, x, y in np.load(file, mmap_mode="r")["plants"][0].tolist():
                self.plants[int(label)].append((file, y, x))

    def _view(self, draw: int) -> View:
        random = np.random.default_rng(derive_seed(self.seed, SeedUse.CROP, draw))
        file, plant = self._choose(random)
        record = np.load(file, mmap_mode="r")
        pixels, targets = record["pixels"][0], record["taught"][0]
        turns = int(random.integers(4))
        flip = int(random.choice([-1, 1]))
        if not self.augments:
            turns, flip = 0, 1
        if self.task == "classification":
            pixels = np.rot90(resize_square(pixels, self.crop)[::flip], turns)
            return pixels / np.float32(255), self._named(targets)
        # A corner may be drawn outside and moved in, or the borders would hardly ever be seen.
        reach = np.maximum(np.subtract(pixels.shape[:2], self.crop), 0)
        if plant is None:
            corner = random.integers(-self.crop // 4, reach + self.crop // 4)
        else:
            corner = plant + (random.uniform(-_AIM_OFFSET, _AIM_OFFSET, 2) - 0.5) * self.crop
        top, left = corner.astype(int).clip(0, reach)
        views = []
        for values in (pixels, np.moveaxis(targets, 0, -1)):
            part = values[top : top + self.crop, left : left + self.crop]
            padding = [(0, self.crop - side) for side in part.shape[:2]]
            padded = np.pad(part, [*padding, (0, 0)], "symmetric")
            views.append(np.rot90(padded[::flip], turns))
        image, targets = views
        image = vary(image / np.float32(255), self.config, random)
        return image, self._named(np.moveaxis(targets, -1, 0))

    def _choose(self, random: np.random.Generator) -> tuple[Path, np.ndarray | None]:
        """Return the file of a crop, with the row and column of any plant that it must show."""
        if self.plants and random.random() < _AIMED_SHARE:
            plants = self.plants[random.choice(sorted(self.plants))]
            file, row, column = plants[random.integers(len(plants))]
            return file, np.array([row, column])
        return self.files[random.choice(len(self.files), p=self.chances)], None

    def _named(self, taught: np.ndarray) -> dict[str, np.ndarray]:
        """Divide the channels that `_write_part` saved into targets."""
        starts = np.cumsum([self.classes, UncertaintyHead.channels, self.counted, self.counted])
        parts = np.split(taught.astype(np.float32, "C"), starts)
        soft_labels, uncertainty, centres, deviations, labels = parts
        targets = {SOFT_LABELS: soft_labels, UNCERTAINTY: uncertainty}
        if self.counted:
            targets |= {CENTRES: centres, CENTRES_VARIANCE: deviations**2}
        if self.with_labels:
            targets[CLASSES] = labels[0].astype(np.int64)
        return targets
