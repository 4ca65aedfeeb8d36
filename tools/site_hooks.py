"""MkDocs hooks, which add the generated reference and the repository's other pages to the site."""

import posixpath
import re
from collections.abc import Callable
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from reference import commands_reference, config_reference, python_reference
from results import further_measurements

_ROOT = Path(__file__).resolve().parent.parent
_OUTSIDE_DOCS = "CHANGELOG.md", "CONTRIBUTING.md", "data/README.md"
_OUTSIDE_FOLDER = "repository/"
"""The site's folder for the pages that lie outside docs/."""
_GENERATORS: dict[str, Callable[[], str]] = {
    "commands": commands_reference,
    "config": config_reference,
    "python": python_reference,
    "measurements": further_measurements,
}
_PLACEHOLDER = re.compile(r"^.+\n\n<!--generated:(\w+)-->$", re.MULTILINE)
"""A comment that names a generator, after the line that tells the repository's readers about it."""
_RELATIVE_LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#]+")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the pages that lie outside docs/."""
    for name in _OUTSIDE_DOCS:
        files.append(File.generated(config, _OUTSIDE_FOLDER + name, abs_src_path=str(_ROOT / name)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Turn a page's links from the repository's paths into the site's, and fill its placeholder."""
    in_site = page.file.src_uri
    is_outside = in_site.startswith(_OUTSIDE_FOLDER)
    in_repository = in_site.removeprefix(_OUTSIDE_FOLDER) if is_outside else f"docs/{in_site}"

    def relink(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(in_repository), link[0]))
        is_in_docs = target.startswith("docs/")
        target = target.removeprefix("docs/") if is_in_docs else _OUTSIDE_FOLDER + target
        return posixpath.relpath(target, posixpath.dirname(in_site) or ".")

    markdown = _RELATIVE_LINK.sub(relink, markdown)
    return _PLACEHOLDER.sub(lambda placeholder: _GENERATORS[placeholder[1]](), markdown)
