"""Fixtures on disk that one process makes, and all of pytest's workers then read."""

import shutil

from filelock import FileLock


class SharedFolders:
    def __init__(self, root):
        self.root, self.states = root, {}

    def make(self, name, fill):
        """Return the folder of that name, for which the first worker to ask calls `fill(folder)`.

        Tests must leave it as it is. One that would write there works on a copy.
        """
        folder, done = self.root / name, self.root / f"{name}.done"
        with FileLock(self.root / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)  # Another worker may have failed.
                folder.mkdir()
                fill(folder)
                done.touch()
        self.states[folder] = _state(folder)
        return folder

    def changes(self):
        """Return the paths that were written, added or removed since the last call."""
        changed = set()
        for folder, before in self.states.items():
            self.states[folder] = _state(folder)
            changed |= {path for path, _ in before ^ self.states[folder]}
        return sorted(changed)


def _state(folder):
    """A folder's own time shows even a file that came and went, such as a command's lock."""
    return {(str(path), path.stat().st_mtime_ns) for path in (folder, *folder.rglob("*"))}
