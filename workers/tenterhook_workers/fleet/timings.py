"""A histogram for one event loop. prometheus_client's takes locks, and costs as much as a small hook."""

from bisect import bisect_left
from itertools import accumulate

from prometheus_client.core import HistogramMetricFamily

BUCKETS_S = (
    2.5e-5,
    1e-4,
    0.00025,
    0.0005,
    0.001,
    0.0025,
    0.005,
    0.01,
    0.02,
    0.03,
    0.05,
    0.1,
    0.25,
    0.5,
    1.0,
    5.0,
    30.0,
)
BUCKET_NAMES = (*map(str, BUCKETS_S), "+Inf")


class Timings:
    __slots__ = ("counts", "total_s")

    def __init__(self) -> None:
        self.counts = [0] * (len(BUCKETS_S) + 1)
        self.total_s = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS_S, seconds)] += 1
        self.total_s += seconds

    def add_to(self, family: HistogramMetricFamily, *labels: str) -> None:
        family.add_metric(labels, list(zip(BUCKET_NAMES, accumulate(self.counts), strict=True)), self.total_s)


def percentile_s(counts: list[int], rank: int) -> float:
    """Interpolated within its bucket, as Prometheus does. There must be a count."""
    wanted, totals = sum(counts) * rank / 100, list(accumulate(counts))
    bucket = bisect_left(totals, wanted)
    if bucket == len(BUCKETS_S):
        return BUCKETS_S[-1]
    low, high = BUCKETS_S[bucket - 1] if bucket else 0, BUCKETS_S[bucket]
    return high - (high - low) * (totals[bucket] - wanted) / counts[bucket]
