"""How long calls took, by every wire."""

from collections import defaultdict
from collections.abc import Iterator

from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector

from tenterhook_workers.fleet.timings import Timings


class CallMetrics(Collector):
    def __init__(self) -> None:
        self._durations: defaultdict[tuple[str, str, str], Timings] = defaultdict(Timings)

    def observe(self, method: str, point: str, code: str, seconds: float) -> None:
        self._durations[method, point, code].observe(seconds)

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(
            "tenterhook_rpc_duration_seconds", "How long a call took.", labels=["method", "point", "code"]
        )
        for labels, timings in self._durations.items():
            timings.add_to(family, *labels)
        yield family
