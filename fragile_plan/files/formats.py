"""A kind of file, with the chain of migrations from each of its versions to the next."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from fragile_plan.errors import FileFormatError, FragilePlanError
from fragile_plan.files.container import PathLike, read_container, write_container

Content = dict[str, Any]
Migration = Callable[[Content], Content]


class Format:
    """Writes the newest version of one kind of file, and reads every version as the newest.

    Args:
        kind: The name in the file's header.
        *migrations: The first turns the content of version 1 into that of version 2, and so on.
    """

    def __init__(self, kind: str, *migrations: Migration) -> None:
        self.kind, self.version, self._migrations = kind, len(migrations) + 1, migrations

    def write(self, path: PathLike, content: Content) -> None:
        """Save ``content``, atomically."""
        write_container(path, self.kind, self.version, content)

    def read(self, path: PathLike, allow_pickle: bool = False) -> Content:
        """Return the content as the newest version has it."""
        version, content = read_container(
            path, self.kind, newest_version=self.version, allow_pickle=allow_pickle
        )
        with self.unpacking(path):
            content = {**content}
            for migrate in self._migrations[version - 1 :]:
                content = migrate(content)
        return content

    @contextlib.contextmanager
    def unpacking(self, path: PathLike) -> Iterator[None]:
        """Blame the file for content that lacks a part, or has one of the wrong type."""
        try:
            yield
        except FragilePlanError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise FileFormatError(f"{path} does not hold a whole {self.kind}: {error!r}") from error
