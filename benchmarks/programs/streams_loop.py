"""Reads 128 entries, decodes each, then acknowledges and deletes them in one round trip."""

import sys

import msgpack
import redis

from benchmarks.harness.tally import Tally


def main(url: str, stream: str, group: str) -> None:
    client, tally = redis.Redis.from_url(url), Tally()
    print("worker ready", flush=True)
    while True:
        for _, entries in client.xreadgroup(group, "worker", {stream: ">"}, count=128, block=0):
            for _, fields in entries:
                tally.read(msgpack.unpackb(fields[b"event"])[0])
            ids = [entry_id for entry_id, _ in entries]
            client.pipeline(transaction=False).xack(stream, group, *ids).xdel(stream, *ids).execute()


if __name__ == "__main__":
    main(*sys.argv[1:])
