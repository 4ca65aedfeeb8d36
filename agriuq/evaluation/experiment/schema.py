"""The keys of an experiment file, and reading one."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from agriuq.config.parsing import MAX_MEGABYTES, RawConfig, parse_yaml, validate_as
from agriuq.config.schema import Name, Section, as_list_of_values, as_number_list
from agriuq.errors import UserError, suggest
from agriuq.text_files import read_text

Seeds = Annotated[
    list[Annotated[int, Field(ge=0, lt=2**32)]],
    Field(min_length=1),
    BeforeValidator(as_number_list),
]
Texts = Annotated[list[str], BeforeValidator(as_list_of_values)]
Settings = Annotated[dict[str, dict[str, Any] | None], Field(min_length=1)]


class ScoringConfig(Section):
    """The `scoring` section: how every run of an experiment is scored."""

    split: Name = "test"
    """The images to score: `train`, `val` or `test`."""
    shifts: dict[str, list[Any] | None] = {}
    """Lines `shift: [levels]`, or names. A shift without levels has its usual five."""
    foreign: Texts = []
    """The folders of out-of-distribution images."""
    images: int | None = Field(default=None, ge=1)
    """The largest number of images to score under shift, and of each kind for OOD."""
    calibrators: Texts = []
    """The post-hoc calibrators, each of which adds a row for every setting."""

    @field_validator("shifts", mode="before")
    @classmethod
    def _names_have_usual_levels(cls, value: Any) -> Any:
        return (
            value if isinstance(value, dict) else dict.fromkeys(map(str, as_list_of_values(value)))
        )


class StandIn(Section):
    """The `stand_in` section: what runs in place of an experiment whose data or weights lack."""

    config: RawConfig
    """Config sections, each of which replaces the experiment's section of that name, whole."""
    settings: Settings | None = None
    """The settings, where they are not the experiment's."""
    seeds: Seeds | None = None
    """The seeds, where they are not the experiment's."""
    scoring: dict[str, Any] = {}
    """The keys of `scoring` that differ."""


class Experiment(Section):
    """An experiment: several settings of one config, each trained with several seeds."""

    title: str
    """What the experiment is called in its report."""
    config: RawConfig
    """The config that all settings share."""
    settings: Settings
    """Each setting's name, with its values for dotted config keys. The first is the reference."""
    seeds: Seeds
    """The seeds with which every setting is trained."""
    scoring: ScoringConfig = ScoringConfig()
    gpu_hours: str | None = None
    """What is known of the time that it takes on a GPU, as a sentence."""
    sources: dict[str, str] = {}
    """Lines `folder: where to get it`, for the data and the foreign images."""
    published: dict[str, dict[str, str]] = {}
    """The published figures by setting and metric, as text, to be shown beside the results."""
    notes: Texts = []
    """Sentences for the report, such as the source of the published figures."""
    caveat: str | None = None
    """A sentence that every table and figure carries."""
    stand_in: StandIn | None = None

    @field_validator("seeds")
    @classmethod
    def _each_once(cls, seeds: list[int]) -> list[int]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("write each seed once")
        return seeds

    def as_stand_in(self, source: object) -> "Experiment":
        """Return the experiment that stands in for this one."""
        assert self.stand_in
        stand_in = self.stand_in
        changed = {
            "config": self.config | stand_in.config,
            "settings": stand_in.settings or self.settings,
            "seeds": stand_in.seeds or self.seeds,
            "scoring": self.scoring.model_dump() | stand_in.scoring,
            "title": f"A stand-in for {self.title}",
            "gpu_hours": None,
            "stand_in": None,
        }
        return validate_as(Experiment, self.model_dump() | changed, f"{source}, stand_in")


def read_experiment(path: Path) -> Experiment:
    """Read and validate an experiment file, or raise a `UserError` that names it."""
    if not path.is_file():
        raise UserError(f"There is no experiment file {path}. Check the path.")
    content = parse_yaml(read_text(path, MAX_MEGABYTES), path)
    if not isinstance(content, dict) or "data" in content:
        raise UserError(
            f"{path} is no experiment file, which has a title, a config, settings and seeds. "
            "To vary a plain config, use agriuq sweep."
        )
    experiment = validate_as(Experiment, content, path)
    for name in experiment.published:
        setting = name.partition(" + ")[0]  # A calibrator's row is `setting + calibrator`.
        if name not in experiment.settings and setting not in experiment.settings:
            hint = suggest(name, experiment.settings)
            raise UserError(f"{path}: published: there is no setting {name}. {hint}")
    return experiment
