"""The committed messages, kept in step with the journal."""

import asyncio
from collections.abc import Sequence
from typing import Literal

from tenterhook._chat.build import Message
from tenterhook._loop.journal import Journal
from tenterhook._loop.scope import Scope
from tenterhook._model.frozen import FrozenList
from tenterhook._operations.call import Operation
from tenterhook._operations.payloads import JournalAppendData


class History:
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
