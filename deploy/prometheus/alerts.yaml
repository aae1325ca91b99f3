# docs/alerts.md says what to do about each.
#
# Every process reports the same queue, so its gauges take `max`; counters are each process's own, and take `sum`.
# `namespace` is the label that Kubernetes discovery adds. If one Prometheus has several fleets, it must part them.
groups:
  - name: tenterhook
    rules:
      - alert: TenterhookDropping
        expr: sum by (namespace, reason) (increase(tenterhook_events_dropped_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Events are being dropped as {{ $labels.reason }}.

      - alert: TenterhookQueueNearlyFull
        expr: |
          max by (namespace) (tenterhook_queue_events / tenterhook_queue_capacity_events) > 0.8
          or max by (namespace) (tenterhook_queue_bytes / tenterhook_queue_capacity_bytes) > 0.8
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The queue is over 80% full.

      - alert: TenterhookOldEvents
        expr: max by (namespace) (tenterhook_queue_oldest_seconds) > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: An event has been unfinished for over 5 minutes.

      - alert: TenterhookNoWorker
        expr: max by (namespace) (tenterhook_workers) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker is running.

      - alert: TenterhookRedisDown
        expr: min by (namespace) (tenterhook_redis_up) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: A process cannot reach Redis.

      - alert: TenterhookShardAway
        expr: min by (namespace, shard, node) (tenterhook_shard_up) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: Shard {{ $labels.shard }}, on {{ $labels.node }}, is away.

      - alert: TenterhookShardNearlyFull
        expr: |
          max by (namespace, shard) (tenterhook_shard_fill_ratio) > 0.8
          and on (namespace) avg by (namespace) (tenterhook_shard_fill_ratio) <= 0.8
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Shard {{ $labels.shard }} is over 80% full, though the whole queue is not.

      - alert: TenterhookRedisLostData
        expr: time() - max by (namespace) (tenterhook_redis_data_lost_timestamp_seconds > 0) < 3600
        labels: {severity: critical}
        annotations:
          summary: Redis has lost data in the last hour.

      - alert: TenterhookDeadLetters
        expr: max by (namespace) (tenterhook_dead_letters) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Dead letters await a retry or a purge.

      - alert: TenterhookBudgetOverruns
        # The async points are left out: they have no budget, and their timeouts are retried.
        expr: |
          sum by (namespace, hook) (rate(
            tenterhook_hook_runs_total{
              outcome="timeout", point!~"post_.*|on_(error|denial|approval|quota_warning|verdict)"
            }[5m]
          )) / sum by (namespace, hook) (rate(tenterhook_hook_runs_total[5m])) > 0.01
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Hook {{ $labels.hook }} runs out of time in over 1% of its calls.

      - alert: TenterhookOpenBreakers
        # A breaker closes after 30 s, so it looks back further than that.
        expr: max by (namespace) (max_over_time(tenterhook_open_breakers[1m])) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Breakers keep opening.

      - alert: TenterhookMixedRevisions
        expr: count by (namespace) (count by (namespace, revision) (tenterhook_policy_revision_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The fleet has run more than one revision of the policy for 10 minutes.

      - alert: TenterhookReloadFailed
        expr: sum by (namespace) (increase(tenterhook_reload_failures_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A changed config was refused, and the old policy is still in force.
