"""A primary, a replica and a Sentinel that watches them."""

import redis

from tenterhook_service.process.private_redis import find_program
from tests.support.processes import Process, free_port
from tests.support.waiting import until


class Replicated:
    """The fleet uses it from now on, through the Sentinel."""

    def __init__(self, fleet):
        self.fleet = fleet
        quick = ("--repl-diskless-sync-delay", "0")
        self.primary = fleet.own_redis(*quick)
        self.replica = fleet.another_redis(*quick, "--replicaof", "127.0.0.1", self.primary.port)
        self.until_in_step()
        port, config = free_port(), fleet.directory / "sentinel.conf"
        config.write_text(
            f"bind 127.0.0.1\nport {port}\ndir {fleet.directory}\nrequirepass watch\n"
            f"sentinel monitor main 127.0.0.1 {self.primary.port} 1\n"
            "sentinel down-after-milliseconds main 1500\nsentinel failover-timeout main 3000\n"
        )
        fleet.adopt(Process([find_program(), config, "--sentinel"], fleet.directory / "sentinel.log")).logged(
            r"\+slave"
        )
        self.sentinel = redis.Redis(port=port, password="watch")
        until(lambda: [each["master-link-status"] for each in self.sentinel.sentinel_slaves("main")] == ["ok"])
        # The first address is a Sentinel that is gone.
        fleet.url = f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{port}/main?sentinel_password=watch"

    def until_in_step(self):
        until(lambda: self.replica.client.info("replication").get("master_link_status") == "up")

    def kill_primary(self):
        """Waits for the failover, then brings the old primary back as the replica."""
        self.primary.kill()
        until(lambda: self.sentinel.sentinel_get_master_addr_by_name("main")[1] == self.replica.port)
        self.primary, self.replica = self.replica, self.primary
        self.fleet.redis = self.primary
        self.replica.command += ["--replicaof", "127.0.0.1", str(self.primary.port)]
        self.replica.start()
        self.until_in_step()
