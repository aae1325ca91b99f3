"""Where things are in Redis. docs/storage.md describes each key; lua/common.lua names the rest."""

import hashlib
import json
import re
from dataclasses import dataclass

from tenterhook import ConfigError

FORMAT = 2
DEFAULT_NAMESPACE = "default"


@dataclass(frozen=True, slots=True)
class Keys:
    namespace: str = DEFAULT_NAMESPACE
    is_format_1: bool = False
    """For upgrading such a queue, or looking at it before that."""
    tag: str = "0"
    """The hash tag of one shard."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", self.namespace):
            raise ConfigError(f"--namespace must be 1 to 64 of A-Z a-z 0-9 _.- and not {self.namespace!r}")

    @property
    def format(self) -> str:
        """Outside the prefix, so that every version finds it."""
        return f"tenterhook:{self.namespace}:format"

    @property
    def shards(self) -> str:
        return f"tenterhook:{self.namespace}:shards"

    @property
    def prefix(self) -> str:
        """The hash tag keeps all of a shard's keys, arq's too, in one slot of a Cluster."""
        return f"tenterhook:{self.namespace}:" + ("1:" if self.is_format_1 else f"2:{{{self.tag}}}:")

    @property
    def absent(self) -> str:
        """It never exists. A script that declares it is refused while its slot moves, rather than run half-way."""
        return self.prefix + "absent"

    @property
    def state(self) -> str:
        return self.prefix + "state"

    @property
    def jobs(self) -> str:
        """arq's queue."""
        return self.prefix + "jobs"

    def entries(self, batch_id: int) -> str:
        return f"{self.prefix}entries:{batch_id}"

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
    def org_bytes(self) -> str:
        return self.prefix + "org-bytes"

    @property
    def timeline(self) -> str:
        return self.prefix + "summary:samples"

    @property
    def failures(self) -> str:
        return self.prefix + "summary:failures"

    @property
    def breakers(self) -> str:
        return self.prefix + "breakers"

    @property
    def wake(self) -> str:
        """A channel: an empty message for a new job, a hook's name for new work in its backlog, or `PAUSES_CHANGED`."""
        return self.prefix + "wake"

    @property
    def counted(self) -> str:
        """A channel: some counter's total has changed."""
        return self.prefix + "counted"


def subject_of(org_id: str, session_id: str | None = None) -> str:
    """Stands for an org or a session. It is what is kept of an erasure, in place of the ids."""
    return hashlib.sha256(json.dumps([org_id, session_id]).encode()).hexdigest()[:32]


def line_name(hook: str, org_id: str, session_id: str) -> str:
    """Of the line in which a session's events wait for an ordered hook."""
    return f"{hook} {subject_of(org_id, session_id)}"
