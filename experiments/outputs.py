"""Writing a command's results to a folder, without touching any file that it did not write."""

import hashlib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

from navprobe.common.errors import InputError, first_few
from navprobe.common.files import (
    list_files,
    move_file,
    naming,
    numbered,
    read_json,
    require_writable,
    write_json,
)
from navprobe.common.locks import locked
from navprobe.common.signals import defer_stop_signals
from navprobe.experiments.run_folder import RunFolder

_LOCK_WAIT_SECONDS = 300  # another command holds the lock while it renders its figures


@dataclass(frozen=True)
class OutputFolder:
    """A hidden list in the folder holds the hash of each file that the command has put there."""

    path: Path
    command: str

    @property
    def _list_file(self) -> Path:
        return self.path / f".navprobe-{self.command}"

    @property
    def _staging_directory(self) -> Path:
        """Holds `new/`, `old/` and the new `manifest.json` while a result is being replaced."""
        return self.path / f".navprobe-{self.command}.partial"

    def _listed(self) -> dict[str, Any]:
        return _read_manifest(self._list_file)

    def _own_files(self) -> set[str]:
        """Those on the list that nobody has changed since."""
        return _find_matching_files(self.path, self._listed()["files"])

    def _in_the_way(self, names: Sequence[str]) -> list[str]:
        present, own = [name for name in names if (self.path / name).exists()], self._own_files()
        return [name for name in present if name not in own]

    def _has_room(self, names: Sequence[str], insist: bool) -> bool:
        """Another command's files would pass for a user's while it is replacing them, so wait."""
        if self.path.is_file():
            raise InputError(f"{self.path} is a file; choose a folder for --out")
        require_writable(self.path)
        # In this order, the files of a concurrent first commit are never taken for a user's.
        has_clash = any((self.path / name).exists() for name in names)
        is_in_use = self._staging_directory.exists() or self._list_file.exists()
        if not has_clash and not is_in_use:
            return True
        with locked(self.path, _LOCK_WAIT_SECONDS) if is_in_use else nullcontext():
            if is_in_use:
                self._roll_back()
            if not insist and self._in_the_way([*names, *self._listed()["files"]]):
                return False
            self._require_room(names)
            return True

    def _require_room(self, names: Sequence[str]) -> None:
        if taken := self._in_the_way(names):
            raise InputError(
                f"{self.path} holds {first_few(taken, 3)}, which `navprobe {self.command}` did not "
                "write or which has been changed since; move it, or choose another --out"
            )

    @classmethod
    def chosen(
        cls, out: str | PathLike[str] | None, default: Path, command: str, names: Sequence[str]
    ) -> Self:
        """The user's folder, if it has room. By default the first of PATH, PATH-2 ... that has.

        :param names: The files that the command always writes, to find a clash before any work.
        """
        RunFolder(Path(out or default)).require_no_run()
        folders = (cls(path, command) for path in numbered(Path(out or default)))
        return next(folder for folder in folders if folder._has_room(names, bool(out)))

    @contextmanager
    def writing(self, question: str | None = None) -> Iterator[Path]:
        """Yield an empty directory, whose files replace the earlier result if the block finishes.

        It is on the destination's file system, so the replacement needs only renames. After any
        failure, the earlier result is restored.

        :param question: What was asked. Files from an earlier answer are removed, unless it was
            to the same question.
        """
        new_directory = self._staging_directory / "new"
        with locked(self.path, _LOCK_WAIT_SECONDS):
            self._roll_back()
            try:
                with naming(self.path, new_directory):
                    new_directory.mkdir(parents=True)
                    yield new_directory
                    self._commit(question)
            finally:
                with defer_stop_signals():
                    self._roll_back()

    def _commit(self, question: str | None) -> None:
        """Move all old files out, then all new ones in, so that two results are never mixed."""
        staging = self._staging_directory
        new = {name: _hash(staging / "new" / name) for name in list_files(staging / "new")}
        self._require_room(list(new))
        listed, own = self._listed(), self._own_files()
        is_same_question = question is not None and listed.get("question") == question
        kept = {name: listed["files"][name] for name in own - new.keys() if is_same_question}
        with naming(self._list_file, staging / "manifest.json"):
            write_json(staging / "manifest.json", {"question": question, "files": kept | new})
        with defer_stop_signals():
            for name in own - kept.keys():
                move_file(self.path / name, staging / "old" / name)
            for name in new:
                move_file(staging / "new" / name, self.path / name)
            (staging / "manifest.json").replace(self._list_file)  # the commit point

    def _roll_back(self) -> None:
        """Undo an unfinished `_commit`, even a killed process's, and delete the staged files."""
        staging = self._staging_directory
        if (staging / "manifest.json").exists():
            old, new = self._listed()["files"], _read_manifest(staging / "manifest.json")["files"]
            for name in _find_matching_files(self.path, new):
                if new[name] != old.get(name):
                    (self.path / name).unlink()
            for name in _find_matching_files(staging / "old", old):
                if _is_inside(self.path, name) and not (self.path / name).exists():
                    move_file(staging / "old" / name, self.path / name)
        with suppress(FileNotFoundError):
            shutil.rmtree(staging)


def _read_manifest(file: Path) -> dict[str, Any]:
    manifest = read_json(file) if file.exists() else {"files": {}}
    if not isinstance(manifest, dict) or not isinstance(manifest.get("files"), dict):
        raise InputError(f"{file} is damaged; delete it, or choose another --out")
    return manifest


def _is_inside(directory: Path, name: str) -> bool:
    return (directory / name).resolve().is_relative_to(directory.resolve())


def _find_matching_files(directory: Path, hashes: Mapping[str, str]) -> set[str]:
    """Return the names in `hashes` that are files inside `directory` and have that SHA-256."""
    return {
        name
        for name, expected in hashes.items()
        if _is_inside(directory, name) and (directory / name).is_file()
        if _hash(directory / name) == expected
    }


def _hash(file: Path) -> str:
    with open(file, "rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
