"""Opening a small labelling project, and reading its labels."""

from agriuq.datasets.weak.strokes import Stroke, StrokePainter
from agriuq.labelling.project import Project
from agriuq.labelling.project_classes import ProjectClasses
from agriuq.labelling.project_clicks import ProjectClicks
from agriuq.labelling.project_config import complete_settings, project_settings
from agriuq.labelling.stroke_files import as_line


def open_project(source, folder, *assignments):
    folder.mkdir(exist_ok=True)
    settings = project_settings(source, folder, ["model.weights=null", *assignments])
    return Project(folder, complete_settings(settings, None))


def reopened(project):
    image = project.field.images[0]
    return open_project(image.path if image.is_mosaic else image.path.parent, project.folder)


def classes(project, run=None):
    return ProjectClasses(project, run)


def clicks(project):
    return ProjectClicks(project)


def painted(project):
    (image,) = project.field.images
    return StrokePainter(project.strokes, project.labels_of(project.strokes)).paint(image.whole)


def state(project):
    windows = [(w.window, w.checked) for w in project.windows]
    drafted = [project.window_labels(w.number).tobytes() for w in project.windows if w.drafted]
    return project.names, painted(project).tobytes(), windows, drafted


def stroke(project, points, name="plant", width=5):
    return Stroke(project.field.images[0].name, as_line(points), width, name)
