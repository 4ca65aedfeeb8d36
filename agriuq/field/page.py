"""What the report pages of `plots`, `spray` and `scout` share: the header and the viewer."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agriuq.digests import bytes_digest
from agriuq.field.orthomosaic import Orthomosaic
from agriuq.field.viewer.contents import ViewerContents
from agriuq.field.viewer.leaflet import leaflet_style, viewer_script
from agriuq.field.viewer.scene import Quantity, Scene
from agriuq.reporting.html import write_page
from agriuq.run.saved_run import Run

_SCRIPTS = "elements.js", "store.js", "map.js", "figures.js", "curves.js", "table.js", "page.js"


@dataclass(frozen=True)
class FieldPage:
    """A report page's path, and the header that `plots`, `spray` and `scout` all show."""

    path: Path
    source: str
    """The name of the input file or folder."""
    run: Run
    notes: Sequence[str]
    findings: Sequence[str]
    alert: str | None = None
    """A warning that comes before all else."""

    @classmethod
    def of(
        cls, orthomosaic: Orthomosaic, path: Path, findings: Sequence[str], alert: str | None = None
    ) -> "FieldPage":
        """Return the page to write at `path`, with an orthomosaic's name and notes."""
        run = orthomosaic.predictor.run
        return cls(path, orthomosaic.path.name, run, orthomosaic.notes, findings, alert)

    def write(
        self, kind: str, scenes: Sequence[Scene], traits: Sequence[Quantity] = (), **values: Any
    ) -> None:
        """Render the template of `kind` (`plots`, `spray` or `scout`) with the extra `values`.

        `traits` are figures of each outline that belong to no one scene.
        The page may run the viewer's script, which its policy names by digest, and no other.
        """
        script = viewer_script(*_SCRIPTS)
        name = self.run.given_path.resolve().name
        has_windows = self.run.manifest.config.data.is_judged_by_windows
        checked = "checked window" if has_windows else "validation image"

        def in_words(text: str) -> str:
            return text.replace("validation image", checked)

        write_page(
            self.path,
            f"field/{kind}/page.html",
            stem=self.path.stem,
            run=f"{name}'s student" if self.run.is_kept_student else name,
            manifest=self.run.manifest,
            name=self.source,
            checked=checked,
            alert=in_words(self.alert or ""),
            texts=list(map(in_words, self.notes)),
            findings=list(map(in_words, self.findings)),
            viewer=ViewerContents(scenes, self.run.manifest.classes, traits) if scenes else None,
            script=script,
            script_digest=base64.b64encode(bytes.fromhex(bytes_digest(script.encode()))).decode(),
            leaflet_style=leaflet_style(),
            **values,
        )
