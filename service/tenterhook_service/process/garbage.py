"""When a front end collects its oldest garbage. That walks all that is remembered, and every call waits for it.

Python would do it whenever a quarter of the objects are new, which is every few seconds while conversations replace one
another. They hold no cycles, so it would find nothing.
"""

import asyncio
import gc
import sys
from collections.abc import Callable
from time import monotonic

_LOOK_EVERY_S = 2.0
_REST_FOR_EACH_S = 2000
_NEVER = 2**30
# With Python's 10, the middle generation gathers so many new messages that collecting it takes up to 8 ms.
_YOUNG_FOR_EACH_MIDDLE = 1


async def collect_rarely(must_wait: Callable[[], bool]) -> None:
    """After a rest in proportion to the last pause, or once the objects have doubled, as they would in a leak."""
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0], _YOUNG_FOR_EACH_MIDDLE, _NEVER)
    try:
        due, most_blocks = 0.0, 0
        while True:
            if not must_wait() and ((began := monotonic()) >= due or sys.getallocatedblocks() > most_blocks):
                gc.collect()
                due, most_blocks = began + _REST_FOR_EACH_S * (monotonic() - began), 2 * sys.getallocatedblocks()
            await asyncio.sleep(_LOOK_EVERY_S)
    finally:
        gc.set_threshold(*thresholds)
