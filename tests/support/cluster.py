"""A real Redis Cluster, of redis-server processes on loopback."""

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS

from tenterhook_workers.queue.shards import slot_of, tag_of
from tests.support.processes import RedisServer, free_port
from tests.support.waiting import until

_OPTIONS = (
    *("--cluster-enabled", "yes", "--cluster-node-timeout", "2000", "--cluster-require-full-coverage", "no"),
    *("--repl-diskless-sync-delay", "0", "--cluster-allow-replica-migration", "no"),
    *("--cluster-replica-validity-factor", "0"),
)


class Cluster:
    """It stands where a `RedisServer` does: `Fleet(directory, cluster, namespace)`. `client` routes by key."""

    def __init__(self, directory, primaries=3, replicas=0, *, arguments=lambda port: (), password=None, program=None):
        directory.mkdir()
        self.directory, self.log_path, self.nodes = directory, directory, []
        self._arguments, self._password, self._program = arguments, password, program
        try:
            self._create(primaries, replicas)
        except BaseException:
            self.close()
            raise
        self.url = self.nodes[0].url
        self.client = _Client(self)

    def _create(self, primaries, replicas):
        for number in range(primaries):
            node = self._start()
            low, high = number * SLOTS // primaries, (number + 1) * SLOTS // primaries - 1
            _cluster(node, "ADDSLOTSRANGE", low, high)
            _cluster(node, "SET-CONFIG-EPOCH", number + 1)
        followers = [(self._start(), primary) for primary in self.nodes[:primaries] * replicas]
        self._meet(self.nodes)
        for replica, primary in followers:
            _cluster(replica, "REPLICATE", primary.id)
        self.until_settled(replicas=len(followers))

    def add_primary(self, replicas=0):
        """With no slots."""
        primary, *followers = new = [self._start() for _ in range(1 + replicas)]
        self._meet(new)
        for replica in followers:
            _cluster(replica, "REPLICATE", primary.id)
        self.until_settled()
        return primary

    def until_settled(self, replicas=0):
        def agree():
            views = [_cluster(node, "NODES").count(b"slave") for node in self.running]
            states = [b"cluster_state:ok" in _cluster(node, "INFO") for node in self.running]
            links = [node.client.info("replication").get("master_link_status", "up") for node in self.running]
            return min(views) >= replicas and all(states) and set(links) == {"up"}

        until(agree)

    @property
    def running(self):
        return [node for node in self.nodes if node.is_running and not node.is_frozen]

    @property
    def primaries(self):
        return [node for node in self.running if node.client.info("replication")["role"] == "master"]

    def owner(self, slot):
        by_id = {node.id: node for node in self.nodes}
        ranges = _cluster(self.running[0], "SLOTS")
        return next(by_id[primary[2]] for low, high, primary, *_ in ranges if low <= slot <= high)

    def owner_of_shard(self, number, shards=12):
        return self.owner(slot_of(tag_of(number, shards)))

    def move(self, slot, to, midway=lambda: None):
        """As `redis-cli --cluster reshard` does. `midway` is called while only some of its keys have moved."""
        source = self.owner(slot)
        if source is to:
            return
        _cluster(to, "SETSLOT", slot, "IMPORTING", source.id)
        _cluster(source, "SETSLOT", slot, "MIGRATING", to.id)
        at_once = 1
        while keys := _cluster(source, "GETKEYSINSLOT", slot, at_once):
            source.client.migrate("127.0.0.1", to.port, keys, 0, 10_000, auth=self._password)
            if at_once == 1:
                midway()
            at_once = 100
        for node in (to, source, *self.primaries):
            if node.client.info("replication")["role"] == "master":
                _cluster(node, "SETSLOT", slot, "NODE", to.id)

    @property
    def log(self):
        return "".join(node.log[-1000:] for node in self.nodes)

    def close(self):
        for node in self.nodes:
            node.close()

    def _start(self):
        port, bus = free_port(), free_port()
        secret = ("--requirepass", self._password, "--masterauth", self._password) if self._password else ()
        arguments = *_OPTIONS, "--cluster-port", bus, *secret, *self._arguments(port)
        node = RedisServer(self.directory / f"node-{len(self.nodes)}", *arguments, port=port, program=self._program)
        self.nodes.append(node)
        node.client = redis.Redis(port=port, password=self._password, socket_timeout=10)
        node.id, node.bus = _cluster(node, "MYID"), bus
        return node

    def _meet(self, new):
        for node in new:
            for other in self.running:
                if other is not node:
                    _cluster(node, "MEET", "127.0.0.1", other.port, other.bus)
        until(lambda: all(each.id in _cluster(node, "NODES") for node in self.running for each in self.running))


def _cluster(node, *arguments):
    return node.client.execute_command("CLUSTER", *arguments)


class _Client:
    """For commands whose first argument is a key, and for scans."""

    def __init__(self, cluster):
        self._cluster = cluster

    def scan_iter(self, *arguments, **options):
        return [key for node in self._cluster.primaries for key in node.client.scan_iter(*arguments, **options)]

    keys = scan_iter

    def time(self):
        return self._cluster.running[0].client.time()

    def __getattr__(self, command):
        def run(key, *arguments, **options):
            owner = self._cluster.owner(slot_of(key if isinstance(key, str) else key.decode()))
            return getattr(owner.client, command)(key, *arguments, **options)

        return run


def own_cluster(fleet, *arguments, **options):
    """For a test that harms its Cluster. The fleet uses it from now on."""
    return fleet.use(fleet.adopt(Cluster(fleet.directory / "cluster", *arguments, **options)))
