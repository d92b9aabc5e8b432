groups:
  - name: tickwheel
    rules:
      - alert: TickwheelDown
        expr: absent(tickwheel_ready == 1)
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "No scheduler is ready, so nothing starts." }
      - alert: TickwheelReplicaUnready
        expr: tickwheel_ready == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} is not ready. Its /readyz says why." }
      - alert: TickwheelPartitionsUnheld
        expr: sum(tickwheel_leases) < max(tickwheel_partitions)
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "Some partitions have no holder, so their jobs do not start." }
      - alert: TickwheelRunsFailing
        expr: sum by (group) (increase(tickwheel_runs_total{outcome="failed"}[10m])) > 0
        labels: { severity: warning }
        annotations: { summary: "Runs of {{ $labels.group }} have failed for good." }
      - alert: TickwheelDueTimesMissed
        expr: sum by (group) (increase(tickwheel_runs_total{outcome="missed"}[10m])) > 0
        labels: { severity: warning }
        annotations: { summary: "Due times of {{ $labels.group }} were missed." }
      - alert: TickwheelNoWorker
        expr: sum by (group) (tickwheel_queue_depth) > 0 unless max by (group) (tickwheel_workers) > 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "Runs of {{ $labels.group }} wait, and it has no worker." }
      - alert: TickwheelQueuedTooLong
        expr: max by (group) (tickwheel_queue_age_seconds) > 600
        labels: { severity: warning }
        annotations: { summary: "A run of {{ $labels.group }} has waited for over ten minutes." }
      - alert: TickwheelSuccessOverdue
        expr: max by (name) (tickwheel_success_expected_timestamp_seconds) < time()
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.name }} has not succeeded within its expect_success_within." }
