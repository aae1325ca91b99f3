# promtool test rules alerts.test.yaml
# Each alert is quiet at the first time, and fires at the second.
rule_files: [alerts.yaml]

tests:
  - interval: 1m
    input_series:
      - series: 'tenterhook_events_dropped_total{instance="a", reason="org_full"}'
        values: 0x5 0+10x15
      - series: 'tenterhook_events_dropped_total{instance="a", reason="queue_full"}'
        values: 7x20
    alert_rule_test:
      - {alertname: TenterhookDropping, eval_time: 5m}
      - alertname: TenterhookDropping
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, reason: org_full}
            exp_annotations:
              summary: Events are being dropped as org_full.

  - interval: 1m
    input_series:
      - series: 'tenterhook_queue_events{instance="a"}'
        values: 50x5 90x15
      - series: 'tenterhook_queue_events{instance="b"}'
        values: 50x5 90x15
      - series: 'tenterhook_queue_capacity_events{instance="a"}'
        values: 100x20
      - series: 'tenterhook_queue_capacity_events{instance="b"}'
        values: 100x20
    alert_rule_test:
      - {alertname: TenterhookQueueNearlyFull, eval_time: 5m}
      - alertname: TenterhookQueueNearlyFull
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The queue is over 80% full.

  - interval: 1m
    input_series:
      - series: 'tenterhook_queue_bytes'
        values: 50x5 90x15
      - series: 'tenterhook_queue_capacity_bytes'
        values: 100x20
    alert_rule_test:
      - {alertname: TenterhookQueueNearlyFull, eval_time: 5m}
      - alertname: TenterhookQueueNearlyFull
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The queue is over 80% full.

  - interval: 1m
    input_series:
      - series: 'tenterhook_queue_oldest_seconds'
        values: 0+60x20
    alert_rule_test:
      - {alertname: TenterhookOldEvents, eval_time: 5m}
      - alertname: TenterhookOldEvents
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An event has been unfinished for over 5 minutes.

  - interval: 1m
    input_series:
      - series: 'tenterhook_workers'
        values: 2x5 0x15
    alert_rule_test:
      - {alertname: TenterhookNoWorker, eval_time: 5m}
      - alertname: TenterhookNoWorker
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No worker is running.

  - interval: 1m
    input_series:
      - series: 'tenterhook_redis_up{instance="a"}'
        values: 1x20
      - series: 'tenterhook_redis_up{instance="b"}'
        values: 1x5 0x15
    alert_rule_test:
      - {alertname: TenterhookRedisDown, eval_time: 5m}
      - alertname: TenterhookRedisDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A process cannot reach Redis.

  - interval: 1m
    input_series:
      - series: 'tenterhook_dead_letters'
        values: 0x5 3x15
    alert_rule_test:
      - {alertname: TenterhookDeadLetters, eval_time: 5m}
      - alertname: TenterhookDeadLetters
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Dead letters await a retry or a purge.

  - interval: 1m
    input_series:
      - series: 'tenterhook_hook_runs_total{point="pre_llm_call", hook="guard", outcome="ok"}'
        values: 0+100x20
      - series: 'tenterhook_hook_runs_total{point="pre_llm_call", hook="guard", outcome="timeout"}'
        values: 0x5 0+10x15
      - series: 'tenterhook_hook_runs_total{point="post_tool_call", hook="audit", outcome="timeout"}'
        values: 0+10x20
      - series: 'tenterhook_hook_runs_total{point="on_verdict", hook="record.on_verdict", outcome="timeout"}'
        values: 0+10x20
    alert_rule_test:
      - {alertname: TenterhookBudgetOverruns, eval_time: 5m}
      - alertname: TenterhookBudgetOverruns
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, hook: guard}
            exp_annotations:
              summary: Hook guard runs out of time in over 1% of its calls.

  - interval: 1m
    input_series:
      - series: 'tenterhook_open_breakers'
        values: 0 1 0x3 1x15
    alert_rule_test:
      - {alertname: TenterhookOpenBreakers, eval_time: 4m}
      - alertname: TenterhookOpenBreakers
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Breakers keep opening.

  - interval: 1m
    input_series:
      - series: 'tenterhook_policy_revision_info{instance="a", revision="one"}'
        values: 1x20
      - series: 'tenterhook_policy_revision_info{instance="b", revision="one"}'
        values: 1x20
      - series: 'tenterhook_policy_revision_info{instance="c", revision="two"}'
        values: _x5 1x15
    alert_rule_test:
      - {alertname: TenterhookMixedRevisions, eval_time: 12m}
      - alertname: TenterhookMixedRevisions
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The fleet has run more than one revision of the policy for 10 minutes.

  - interval: 1m
    input_series:
      - series: 'tenterhook_reload_failures_total'
        values: 0x5 1x15
    alert_rule_test:
      - {alertname: TenterhookReloadFailed, eval_time: 5m}
      - alertname: TenterhookReloadFailed
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A changed config was refused, and the old policy is still in force.

  - interval: 1m
    input_series:
      - series: 'tenterhook_redis_data_lost_timestamp_seconds'
        values: 0x5 330x70
    alert_rule_test:
      - {alertname: TenterhookRedisLostData, eval_time: 5m}
      - alertname: TenterhookRedisLostData
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Redis has lost data in the last hour.
      - {alertname: TenterhookRedisLostData, eval_time: 67m}

  - interval: 1m
    input_series:
      - series: 'tenterhook_shard_up{instance="a", shard="3", node="10.0.0.1:6379"}'
        values: 1x5 0x15
      - series: 'tenterhook_shard_up{instance="a", shard="4", node="10.0.0.2:6379"}'
        values: 1x20
      - series: 'tenterhook_shard_fill_ratio{instance="a", shard="4"}'
        values: 0.9x20
      - series: 'tenterhook_shard_fill_ratio{instance="a", shard="5"}'
        values: 0.9x5 0.1x15
    alert_rule_test:
      - {alertname: TenterhookShardAway, eval_time: 5m}
      - alertname: TenterhookShardAway
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, shard: "3", node: "10.0.0.1:6379"}
            exp_annotations:
              summary: Shard 3, on 10.0.0.1:6379, is away.
      - {alertname: TenterhookShardNearlyFull, eval_time: 5m}
      - alertname: TenterhookShardNearlyFull
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, shard: "4"}
            exp_annotations:
              summary: Shard 4 is over 80% full, though the whole queue is not.
