# Alerts for Sherpa. They expect a scrape job named "sherpa"; see docs/monitoring.md.
# Group series move to another instance with the leader, so `without (instance)` keeps their alerts going.
groups:
  - name: sherpa-server
    rules:
      - alert: SherpaAbsent
        expr: absent(sherpa_leader{job="sherpa"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Sherpa server can be scraped, so perhaps nothing is being scaled.
          description: Check that a server runs, and the scrape job's address and token.

      - alert: SherpaServerDown
        expr: up{job="sherpa"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The Sherpa server {{ $labels.instance }} can't be scraped.
          description: Check that it runs, and read its log.

      - alert: SherpaNoLeader
        expr: max by (job) (sherpa_leader{job="sherpa"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Sherpa server leads, so nothing is being scaled.
          description: Run `sherpa doctor` to check the store and its ACL rights.

      - alert: SherpaCannotReachNomad
        expr: sherpa_nomad_up{job="sherpa"} == 0 and sherpa_leader == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Sherpa's leader {{ $labels.instance }} gets no answer from Nomad.
          description: Run `sherpa doctor` to check the connection and its ACL rights.

      - alert: SherpaEvaluationsStalled
        expr: >-
          time() - min by (job, instance) (sherpa_group_last_evaluation_timestamp_seconds{job="sherpa"})
          > on (job, instance) 3 * sherpa_evaluation_period_seconds + 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A group has not been evaluated for {{ $value | humanizeDuration }}.
          description: Read the log of {{ $labels.instance }}, and restart it so that a new term begins.

      - alert: SherpaEvaluationsSlow
        expr: sherpa_evaluation_period_seconds{job="sherpa"} > 1.5 * sherpa_evaluation_interval_seconds
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Groups are evaluated only every {{ $value | humanizeDuration }}.
          description: Raise --nomad-max-connections or the interval, or split the fleet.

      - alert: SherpaLeaseRenewalsFailing
        expr: increase(sherpa_lease_renewals_missed_total{job="sherpa"}[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: The Sherpa server {{ $labels.instance }} often fails to renew its lease.
          description: Check the health of its store, Consul or Nomad, and the network between them.

      - alert: SherpaScaleCallUnsettled
        expr: sherpa_open_intents{job="sherpa"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The outcome of a scale call is still unknown.
          description: Run `sherpa status`, and check that Nomad's servers have a leader.

      - alert: SherpaStoreUnreadable
        expr: sherpa_unreadable_values{job="sherpa"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Sherpa can't read {{ $value }} of its stored values.
          description: Run `sherpa status` for their keys, and mend or delete them.

      - alert: SherpaNotificationsDropped
        expr: increase(sherpa_notifications_dropped_total{job="sherpa"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Notifications from {{ $labels.instance }} are not being delivered.
          description: Check the receiver at --notify-webhook-url. The log has its answer.

      - alert: SherpaLogLinesDropped
        expr: increase(sherpa_log_lines_dropped_total{job="sherpa"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The Sherpa server {{ $labels.instance }} can't write its log. Scaling goes on.
          description: Check the disk that the log is on, or the program that reads it.

  - name: sherpa-groups
    rules:
      # The reason is looked up, not a label: a group that goes from one trouble to another stays one alert.
      - alert: SherpaGroupStuck
        expr: >-
          max without (instance) (sherpa_group_stuck{job="sherpa"}) == 1
          unless on (job, namespace, job_id, group) sherpa_group_policy_fault
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.job_id }}:{{ $labels.group }} in {{ $labels.namespace }} is stuck:
            {{ with printf "sherpa_group_reason{job=%q, namespace=%q, job_id=%q, group=%q}"
            $labels.job $labels.namespace $labels.job_id $labels.group | query }}{{ . | first | label "reason" }}{{ end }}.
          description: >-
            Run `sherpa explain --namespace {{ $labels.namespace }} -- '{{ reReplaceAll "'" "'\\''" $labels.job_id }}'`.

      - alert: SherpaInvalidPolicy
        expr: max without (instance) (sherpa_group_policy_fault{job="sherpa"})
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_id }}:{{ $labels.group }} in {{ $labels.namespace }} is not being scaled."
          description: "Its policy is invalid: {{ $labels.problem }}"

      # An allocation that keeps restarting can look well for a moment, which must not start the wait anew.
      - alert: SherpaGroupFinding
        expr: max without (instance) (max_over_time(sherpa_group_finding{job="sherpa"}[2m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_id }}:{{ $labels.group }} in {{ $labels.namespace }} reports: {{ $labels.kind }}."
          description: >-
            Run `sherpa explain --namespace {{ $labels.namespace }} -- '{{ reReplaceAll "'" "'\\''" $labels.job_id }}'`.

      # Not by group: a group's series of failures begins at 1, so its first would not be an increase.
      - alert: SherpaScalingFails
        expr: sum by (job) (increase(sherpa_autoscale_trigger_error{job="sherpa"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A scale call by the autoscaler has failed.
          description: Run `sherpa status`. The log and the event history have Nomad's answer.

      - alert: SherpaGroupPausedLong
        expr: max without (instance) (sherpa_group_reason{job="sherpa", reason="paused"})
        for: 12h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.job_id }}:{{ $labels.group }} in {{ $labels.namespace }} has been paused for 12 hours."
          description: >-
            If the pause has been forgotten, run
            `sherpa unpause --namespace {{ $labels.namespace }} -- '{{ reReplaceAll "'" "'\\''" $labels.job_id }}'`.
            It ends the pauses of the job and its groups, and says if a wider one remains.
