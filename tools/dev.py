"""Set up and run agriuq from a checkout, with nothing but Python installed.

python tools/dev.py setup            make .venv and install the project with all extras
python tools/dev.py demo [ARGS]      the same, then `agriuq demo`
python tools/dev.py test [ARGS]      the same, then the linters and pytest; --slow adds long tests
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")


def run(program: str, *arguments: str, cwd: Path | None = ROOT) -> None:
    """Run a program of `.venv`, and exit with its code if it fails."""
    if code := subprocess.run([BIN / program, *arguments], cwd=cwd, check=False).returncode:
        sys.exit(code)


def setup() -> None:
    """Install, unless this very pyproject.toml has been installed from this place."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("agriuq needs Python 3.11 or newer.")
    import tomllib

    project = (ROOT / "pyproject.toml").read_bytes()
    stamp, digest = VENV / "installed", hashlib.sha256(project + bytes(ROOT)).hexdigest()
    if stamp.is_file() and stamp.read_text() == digest:
        return
    print("Installing into .venv. The first time takes a few minutes.", file=sys.stderr, flush=True)
    venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    extras = ",".join(tomllib.loads(project.decode())["project"]["optional-dependencies"])
    # Compiling every module up front takes a minute, and most are never imported.
    run("python", "-m", "pip", "install", "--no-compile", "--editable", f".[{extras}]")
    # Those that are get compiled now. Without their bytecode, each command takes ten seconds more.
    run("python", "-c", "import agriuq.models.smp, agriuq.evaluation.compare.sweep")
    stamp.write_text(digest)


def demo(*arguments: str) -> None:
    """Run `agriuq demo` in the current folder."""
    run("agriuq", "demo", *arguments, cwd=None)


def test(*arguments: str) -> None:
    """Run the linters and pytest, with the slow tests only if `--slow` is given."""
    run("ruff", "check")
    run("ruff", "format", "--check")
    run("lint-imports")
    selection = [] if "--slow" in arguments else ["-m", "not slow"]
    # Tiny models gain nothing from threads, so the whole suite takes a process for each core.
    if set(arguments) <= {"--slow"}:
        selection += ["-n", str(min(os.cpu_count() or 1, 4)), "--dist", "worksteal"]
        os.environ["OMP_NUM_THREADS"] = "1"
    # mypy uses one core for a minute the first time, so it runs beside the tests.
    with subprocess.Popen([BIN / "mypy"], cwd=ROOT, stdout=subprocess.PIPE, text=True) as mypy:
        try:
            run("pytest", *selection, *(argument for argument in arguments if argument != "--slow"))
        finally:
            print("mypy:", mypy.communicate()[0], end="")
    sys.exit(mypy.returncode)


def main() -> None:
    """Set up `.venv`, and run the command that was given."""
    command, *arguments = sys.argv[1:] or ["--help"]
    if command not in ("setup", "demo", "test"):
        print(__doc__)
        sys.exit(0 if command in ("-h", "--help") else 2)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    setup()
    if command == "demo":
        demo(*arguments)
    elif command == "test":
        test(*arguments)


if __name__ == "__main__":
    main()
