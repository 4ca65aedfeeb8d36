"""The plugins that a run names. A run never imports them: it says what to install or import."""

from collections.abc import Iterator
from contextlib import contextmanager

from agriuq.config.schema import Config
from agriuq.errors import UserError
from agriuq.registry import PLUGINS, Plugin, UnknownNameError
from agriuq.run.saved_run import Run


def plugins_in(config: Config) -> list[Plugin]:
    """Return the plugins that a config trains with."""
    policies = "+".join(config.train.augmentation or config.method.policies).split("+")
    entries = [
        ("family", config.model.family),
        ("format", config.data.format),
        ("method", config.method.name),
        ("loss", config.train.loss),
        *(("policy", policy.strip()) for policy in policies),
    ]
    return [PLUGINS[entry] for entry in dict.fromkeys(entries) if entry in PLUGINS]


@contextmanager
def naming_missing_plugins(run: Run) -> Iterator[None]:
    """Say what to install or import if the block asks for a plugin of the run that is not there."""
    try:
        yield
    except UnknownNameError as error:
        for plugin in run.manifest.plugins:
            if (plugin.kind, plugin.name) == error.entry:
                raise UserError(
                    f"{run.path} needs the {plugin.kind} {plugin.name}, which is a plugin and is "
                    f"not registered here. {_advice(plugin)}"
                ) from error
        raise


def _advice(plugin: Plugin) -> str:
    """Return how to get a plugin registered."""
    in_python = f"import {plugin.module} first, and call its function if it registers in one"
    if plugin.package:
        return (
            f"Install the package {plugin.package}, whose version was {plugin.version}. "
            f"In Python, also {in_python}."
        )
    if plugin.module == "__main__":
        in_python = "first run the lines of the script or notebook that registered it"
    return (
        f"In Python, {in_python}. For the command line, install that code as a package with an "
        "entry point in the group agriuq.plugins."
    )
