"""The table of measures. To add one, write a file whose docstring gives its method, and add a row."""

from collections.abc import Callable

from benchmarks.harness.results import Result
from benchmarks.harness.rounds import Plan
from benchmarks.measures import (
    cluster,
    conversations,
    deep_queue,
    delivery,
    drain,
    emit,
    end_to_end,
    fire_hook,
    fire_hook_async,
    gateway,
    idle,
    isolation,
    large_calls,
    memory,
    mixed_load,
    one_caller,
    operations,
    policies,
    record,
    redaction,
    scale_out,
    small_calls,
    soak,
    summaries,
    tenants,
)

Measures = dict[str, Callable[[Plan], Result]]

USUAL: Measures = {
    "drain": drain.measure,
    "end_to_end": end_to_end.measure,
    "fire_hook_async": fire_hook_async.measure,
    "idle": idle.measure,
    "memory": memory.measure,
    "fire_hook": fire_hook.measure,
    "conversations": conversations.measure,
    "one_caller": one_caller.measure,
    "small_calls": small_calls.measure,
    "large_calls": large_calls.measure,
    "mixed_load": mixed_load.measure,
}
"""What runs when none is named."""

MEASURES: Measures = USUAL | {
    "cluster": cluster.measure,
    "deep_queue": deep_queue.measure,
    "delivery": delivery.measure,
    "emit": emit.measure,
    "gateway": gateway.measure,
    "scale_out": scale_out.measure,
    "summaries": summaries.measure,
    "isolation": isolation.measure,
    "operations": operations.measure,
    "policies": policies.measure,
    "record": record.measure,
    "redaction": redaction.measure,
    "tenants": tenants.measure,
    "soak": soak.measure,
}
