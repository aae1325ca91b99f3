"""When a front end collects its oldest garbage. That walks all that is remembered, and every call waits for it.

Python would do it whenever a quarter of the objects are new, which is every few seconds while conversations replace one
another. They hold no cycles, so it would find nothing.
"""

import asyncio
import gc
import math
import sys
from collections.abc import Callable
from time import monotonic

_LOOK_EVERY_S = 2.0
_REST_FOR_EACH_S = 2000
_NEVER = 2**30
# With Python's 10, the middle generation gathers so many new messages that collecting it takes up to 8 ms.
_YOUNG_FOR_EACH_MIDDLE = 1
# What a remembered byte adds to a pause, and to the objects, at about the most.
_PAUSE_S_FOR_EACH_BYTE, _BYTES_IN_A_BLOCK = 1.2e-9, 48


async def collect_rarely(must_wait: Callable[[], bool], remembered_bytes: Callable[[], int]) -> None:
    """After a rest in proportion to the pause, or once the objects have doubled, as they would in a leak.

    What has been remembered since the last time makes the pause longer, and is no leak.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0], _YOUNG_FOR_EACH_MIDDLE, _NEVER)
    try:
        ended, pause_s, blocks, remembered = -math.inf, 0.0, 0, 0
        while True:
            added = max(0, remembered_bytes() - remembered)
            has_rested = monotonic() - ended >= _REST_FOR_EACH_S * (pause_s + added * _PAUSE_S_FOR_EACH_BYTE)
            if not must_wait() and (has_rested or sys.getallocatedblocks() > 2 * blocks + added // _BYTES_IN_A_BLOCK):
                began = monotonic()
                gc.collect()
                pause_s = (ended := monotonic()) - began
                blocks, remembered = sys.getallocatedblocks(), remembered_bytes()
            await asyncio.sleep(_LOOK_EVERY_S)
    finally:
        gc.set_threshold(*thresholds)
