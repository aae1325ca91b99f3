"""Where things are in Redis. docs/storage.md describes each key; lua/common.lua names the rest."""

import re
from dataclasses import dataclass

from tenterhook import ConfigError

FORMAT = 1
DEFAULT_NAMESPACE = "default"


@dataclass(frozen=True, slots=True)
class Keys:
    namespace: str = DEFAULT_NAMESPACE

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", self.namespace):
            raise ConfigError(f"--namespace must be 1 to 64 of A-Z a-z 0-9 _.- and not {self.namespace!r}")

    @property
    def format(self) -> str:
        """Outside the prefix, so that every version finds it."""
        return f"tenterhook:{self.namespace}:format"

    @property
    def prefix(self) -> str:
        return f"tenterhook:{self.namespace}:{FORMAT}:"

    @property
    def state(self) -> str:
        return self.prefix + "state"

    @property
    def jobs(self) -> str:
        """arq's queue."""
        return self.prefix + "jobs"

    @property
    def workers(self) -> str:
        return self.prefix + "workers"

    @property
    def dead(self) -> str:
        return self.prefix + "dead"

    @property
    def orgs(self) -> str:
        return self.prefix + "orgs"

    @property
    def timeline(self) -> str:
        return self.prefix + "summary:timeline"

    @property
    def denials(self) -> str:
        return self.prefix + "summary:denials"

    @property
    def wake(self) -> str:
        """A channel: an empty message for a new job, or a hook's name for new work in its backlog."""
        return self.prefix + "wake"
