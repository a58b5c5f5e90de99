"""A place in an object store, with as much of `Path` as writing outputs needs."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any, Self

from tracemend.model.errors import TracemendError
from tracemend.store.remote import is_web, shown, storage


class RemotePath(Path):
    @classmethod
    def of(cls, url: str) -> Self:
        if is_web(url):
            raise TracemendError(
                f"cannot write {shown(url)}: a web server cannot promise a whole file. "
                "Write to s3://, gs:// or a local path."
            )
        with storage(url, writing=True):
            return cls(url)

    def __str__(self) -> str:
        return super().__str__().replace(":/", "://", 1)

    def __fspath__(self) -> str:
        return str(self)

    def absolute(self) -> Self:
        return self

    def exists(self, **_: Any) -> bool:
        return bool(self._info())

    def is_file(self, **_: Any) -> bool:
        return self._info().get("type") == "file"

    def is_dir(self, **_: Any) -> bool:
        return self._info().get("type") == "directory"

    def stat(self, **_: Any) -> os.stat_result:
        return os.stat_result((0,) * 6 + (self._info().get("size", 0),) + (0,) * 3)

    @contextmanager
    def upload(self, target: Path) -> Iterator[IO[bytes]]:
        """A local file, which is sent once it is whole. Errors name the `target`."""
        with tempfile.NamedTemporaryFile(suffix="-tracemend") as file:
            yield file
            file.flush()
            with storage(str(target), writing=True) as store:
                store.put_file(file.name, str(self))

    def copy_to(self, target: Path) -> None:
        with storage(str(target), writing=True) as store:
            store.cp_file(str(self), str(target))

    def unlink(self, missing_ok: bool = True) -> None:
        with self._storage() as store:
            store.rm_file(str(self))

    def remove_tree(self) -> None:
        with self._storage() as store:
            for key in store.find(str(self)):
                store.rm_file(key)

    def _info(self) -> dict[str, Any]:
        with self._storage() as store:
            try:
                return dict(store.info(str(self)))
            except FileNotFoundError:
                return {}

    def _storage(self) -> AbstractContextManager[Any]:
        return storage(str(self), writing=True)
