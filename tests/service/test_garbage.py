"""In a process of its own, whose heap is small and known."""

import subprocess
import sys

SCRIPT = """
import asyncio, gc, sys, weakref
from collections import deque
from tenterhook_service.process import garbage

garbage._LOOK_EVERY_S, garbage._REST_FOR_EACH_S = 0, 1e12
full = []
gc.callbacks.append(lambda phase, about: phase == "stop" and about["generation"] == 2 and full.append(1))

class Cycle:
    def __init__(self):
        self.itself = self

async def main():
    remembered = deque(([] for _ in range(100_000)))
    task = asyncio.create_task(garbage.collect_rarely(lambda: False, lambda: 100 * len(remembered)))
    await asyncio.sleep(0)
    full.clear()
    for _ in range(10):
        remembered = deque(([] for _ in range(100_000)))
        await asyncio.sleep(0)
    print(len(full))
    remembered.extend([] for _ in range(2 * sys.getallocatedblocks()))  # The memory fills.
    await asyncio.sleep(0)
    print(len(full))
    leaked = [Cycle() for _ in range(2 * sys.getallocatedblocks())]
    gc.collect(1)
    first, leaked = weakref.ref(leaked[0]), None
    print(first() is None)
    await asyncio.sleep(0)
    print(first() is None)

asyncio.run(main())
"""


def test_replacing_or_adding_to_what_is_remembered_causes_no_full_collection_and_a_leak_does():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.stdout.split() == ["0", "0", "False", "True"], done.stderr
