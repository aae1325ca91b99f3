"""The committed messages, and the journal that keeps them as JSON Lines. docs/agent-loop.md describes its format."""

import asyncio
import codecs
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from tenterhook._chat.build import Message
from tenterhook._chat.checks import whole_history
from tenterhook._loop.scope import Scope
from tenterhook._model.frozen import FrozenList
from tenterhook._operations.call import Operation
from tenterhook._operations.payloads import JournalAppendData
from tenterhook.errors import ConfigError, PayloadError, TenterhookError

FORMAT = 1
_LINE_ENDS = b"\n", b"\r"
_HEADER = {"journal": "tenterhook", "format": FORMAT}


class Journal:
    """Each change is one line, so a write that is cut short loses that change whole, and nothing else."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()
        self.session_id: str | None = None
        self._size = 0
        """Of the file, as we last saw it."""
        self._end = 0
        """Of its last whole record."""
        self._lacks_newline = False

    def read(self) -> list[Message]:
        history: list[Message] = []
        try:
            with open(self._path, "a+b", opener=_privately) as file:
                file.seek(0)
                for number, line in enumerate(file.read().splitlines(keepends=True), 1):
                    self._size += len(line)
                    try:
                        self._apply(line.removeprefix(codecs.BOM_UTF8), history)
                    except PayloadError as error:
                        raise ConfigError(f"{self._path}:{number}: {error}") from None
        except OSError as error:
            raise ConfigError(f"{self._path}: cannot open the journal: {error.strerror}") from None
        return history

    def append(self, session_id: str, record: Mapping[str, Any]) -> None:
        """On the disk when it returns."""
        records = [record] if self.session_id else [{**_HEADER, "session_id": session_id}, record]
        data = b"\n" * self._lacks_newline + b"".join(json.dumps(each).encode() + b"\n" for each in records)
        with open(self._path, "ab", buffering=0, opener=_privately) as file:
            if file.seek(0, os.SEEK_END) != self._size:
                raise TenterhookError(f"{self._path} was changed by someone else: a journal is for one loop at a time")
            try:
                file.truncate(self._end)
                unwritten = memoryview(data)
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
                os.fsync(file.fileno())
            except OSError:
                with suppress(OSError):
                    file.truncate(self._end)
                raise
            finally:
                self._size = file.seek(0, os.SEEK_END)
        self.session_id, self._end, self._lacks_newline = session_id, self._size, False

    def _apply(self, line: bytes, history: list[Message]) -> None:
        if not line.strip():
            return
        try:
            record = json.loads(line.decode())
        except (ValueError, RecursionError):
            if not line.endswith(_LINE_ENDS) and (self.session_id or _starts_a_header(line)):
                return  # Torn. The next append overwrites it.
            record = None
        match record:
            case {"journal": "tenterhook", "format": version} if version != FORMAT:
                raise PayloadError(f"this journal has format {version!r:.20}, and this version reads format {FORMAT}")
            case {"journal": "tenterhook", "format": _, "session_id": str(session_id)} if not self.session_id:
                self.session_id = session_id
            case _ if not self.session_id:
                raise PayloadError("this is not a Tenterhook journal in UTF-8")
            case {"append": messages}:
                history += whole_history(messages)
            case {"replace": messages}:
                history[:] = whole_history(messages)
            case _:
                raise PayloadError("this line of the journal is damaged")
        self._end, self._lacks_newline = self._size, not line.endswith(_LINE_ENDS)


def _starts_a_header(line: bytes) -> bool:
    """Any other file is not ours to overwrite."""
    start = json.dumps(_HEADER).encode()[:-1]
    return start.startswith(line[: len(start)])


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class History:
    """Kept in step with the journal."""

    def __init__(self, messages: Sequence[Message], journal: Journal | None) -> None:
        self.messages: Sequence[Message] = FrozenList(messages)
        self._journal = journal

    async def commit(self, scope: Scope, how: Literal["append", "replace"], messages: Sequence[Message]) -> None:
        """`messages` are frozen already. Nothing changes unless the journal has taken them."""
        after = FrozenList([*self.messages, *messages] if how == "append" else messages)
        if self._journal is None:
            self.messages = after
            return
        data = JournalAppendData({how: messages})
        async with scope.start(Operation.JOURNAL_APPEND, data):
            write = asyncio.get_running_loop().run_in_executor(
                None, self._journal.append, scope.coordinates.session_id, data.record
            )
            cancellation = None
            while not write.done():  # A write cannot be called back, so a cancellation waits for it.
                try:
                    await asyncio.wait([write])
                except asyncio.CancelledError as error:
                    cancellation = error
            if not write.exception():
                self.messages = after
            if cancellation:
                raise cancellation
            write.result()
