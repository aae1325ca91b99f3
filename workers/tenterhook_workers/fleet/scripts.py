from pathlib import Path

from tenterhook_workers.queue.scripts import QUEUE_LUA, Scripts

FLEET_SCRIPTS = Scripts(QUEUE_LUA, Path(__file__).with_name("lua"))
