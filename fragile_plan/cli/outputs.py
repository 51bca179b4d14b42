"""The files that a command writes. It replaces none unasked, and none that it reads."""

import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

import click

from fragile_plan.errors import FragilePlanError, InvalidValueError
from fragile_plan.files.writing import check_unused, check_writable, is_same_file
from fragile_plan.runs.callbacks import Checkpoint

# The ``Outputs`` that are about to replace a file, and so are told of each one that Python opens.
_WATCHING: set["Outputs"] = set()


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
        for outputs in _WATCHING:
            outputs.note_read(os.fsdecode(arguments[0]))


@functools.cache
def _listen_for_opened_files() -> None:
    sys.addaudithook(_on_audit_event)  # A hook cannot be removed, so there is only ever one.


class Outputs:
    """Checks each file before the run, and writes it afterwards.

    A file that cannot be written then does not keep the others from being so. The command fails
    with all such faults when the ``with`` block ends.

    Args:
        overwrite: Whether files that exist may be replaced.
        inputs: What was typed for the run to read. Whatever is not a file's name is passed over.
    """

    def __init__(self, overwrite: bool, inputs: Iterable[Any] = ()) -> None:
        self._overwrite = overwrite
        self._inputs = [each for each in inputs if isinstance(each, str | Path)]
        self._flags: dict[Path, str] = {}  # Each file that is written, and the flag that names it.
        self._new: set[Path] = set()
        self._to_replace: dict[Path, os.stat_result] = {}
        self._read: set[Path] = set()
        self._checkpoint: Checkpoint | None = None
        self._faults: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type | None, *_: object) -> None:
        _WATCHING.discard(self)
        if exception_type is not None:
            return
        if self._checkpoint is not None and not self._checkpoint.is_current:
            self._faults.append(f"The run's end could not be saved to {self._checkpoint.path}.")
        if self._faults:
            raise click.ClickException(" ".join(self._faults))

    def reserve(self, flag: str, path: Path) -> None:
        """Check a file that the run goes on with, such as a log, and keep others off it."""
        for other, other_flag in self._flags.items():
            if is_same_file(path, other):
                raise InvalidValueError(
                    f"{flag} and {other_flag} would both write {path}: name two files."
                )
        check_writable(path)
        self._flags[path] = flag

    def claim(self, flag: str, path: Path | None, *, is_ours: bool = False) -> None:
        """Check a file that is written anew. It ``is_ours`` if this very job wrote it before."""
        if path is None:
            return
        self.reserve(flag, path)
        if not path.exists():
            self._new.add(path)
            return
        self._to_replace[path] = path.stat()
        for name in self._inputs:
            self.note_read(os.path.expanduser(name))
        self.check_unread()
        if not (self._overwrite or is_ours):
            choices = "--overwrite to replace it"
            if flag == "--checkpoint":
                choices = f"--resume to go on from it, or {choices}"
            check_unused(path, f"Name another file, or pass {choices}.")
        _listen_for_opened_files()
        _WATCHING.add(self)

    def checkpoint_callbacks(self, checkpoint: Path | None, resume: Path | None) -> list[Any]:
        """Return a run's callbacks. One that is resumed goes on saving where it came from."""
        if resume is not None and (checkpoint is None or is_same_file(checkpoint, resume)):
            self.reserve("--resume", resume)
            self._checkpoint = Checkpoint(resume)
        elif checkpoint is not None:
            self.claim("--checkpoint", checkpoint)
            self._checkpoint = Checkpoint(checkpoint, overwrite=self._overwrite)
        # The guard comes first, since an objective may open its data only when it is first called.
        callbacks: list[Any] = [self.check_unread] if self._to_replace else []
        return callbacks if self._checkpoint is None else [*callbacks, self._checkpoint]

    def note_read(self, name: str) -> None:
        """Note that the run reads the file ``name``, if there is one."""
        if os.path.isfile(name):
            status = os.stat(name)
            for path, replaced in self._to_replace.items():
                # Once a checkpoint is replaced, a new file may be given its number on the disk.
                if os.path.samestat(status, replaced) and status.st_mtime == replaced.st_mtime:
                    self._read.add(path)

    def check_imports(self) -> None:
        """Call this once the user's code is loaded. A module's cached code opens no source."""
        if self._to_replace:
            for module in list(sys.modules.values()):
                self.note_read(str(getattr(module, "__dict__", {}).get("__file__")))
        self.check_unread()

    def check_unread(self, run: Any = None) -> None:
        """Refuse to go on if a file that is to be replaced has been read. It suits a callback."""
        if self._read:
            path = min(self._read)
            raise InvalidValueError(
                f"{self._flags[path]} names {path}, which this run reads: name another file."
            )

    def write(self, path: Path | None, save: Callable[[Path], Any]) -> bool:
        """Call ``save(path)`` for a file that was checked, and return whether that worked."""
        if path is None:
            return False
        try:
            if path in self._read:
                self.check_unread()
            if path in self._new and not self._overwrite:
                check_unused(path, "It appeared during the run.")
            save(path)
        except (OSError, FragilePlanError) as error:
            self._faults.append(str(error).rstrip(".") + ".")
            self._rescue(path.name, save)
            return False
        return True

    def _rescue(self, name: str, save: Callable[[Path], Any]) -> None:
        """Save in the system's temporary folder, which is often on another disk."""
        folder = None
        try:
            folder = Path(tempfile.mkdtemp(prefix="fragile-plan-"))
            save(folder / name)
        except (OSError, FragilePlanError):
            self._faults.append("Nor could it be saved in the temporary folder.")
            if folder is not None:
                shutil.rmtree(folder)
        else:
            self._faults.append(f"It is saved as {folder / name} instead.")
