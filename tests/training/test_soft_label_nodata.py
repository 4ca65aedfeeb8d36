import numpy as np

import agriuq
from agriuq.demo.field import draw_field
from agriuq.training.distillation.soft_labels import DistillationDataset
from tests import tiny


def test_a_student_does_not_learn_from_a_border_that_nodata_names(run, tmp_path):
    image = draw_field(64, 64, 0)[0]
    image[:, 48:] = 0
    mosaic, teacher = tiny.write_raster(tmp_path / "f.tif", image), agriuq.load(run)
    config = teacher.run.manifest.config
    report = tiny.check_dataset(config)
    soft_labels = DistillationDataset(teacher, [mosaic], None, 0.01, nodata=0)
    plain = DistillationDataset(teacher, [mosaic], None, 0.01)
    assert soft_labels.plan(report, config) != plain.plan(report, config)
    soft_labels.prepare(tmp_path / "soft")
    (taught,) = np.load(soft_labels.files[1])["taught"]
    assert (np.isnan(taught) == (np.arange(64) >= 48)).all()
