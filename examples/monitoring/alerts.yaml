# The thresholds are starting points. Each rule on a ratio waits for enough traffic to judge by.
groups:
  - name: outrider
    rules:
      - alert: OutriderNoEstimatedGain
        # Only the adaptive scheduler has an estimate. It keeps its last value while the server idles.
        expr: |
          avg_over_time(outrider_estimated_speedup[10m]) < 1.02
            and rate(outrider_steps_total[10m]) > 0.1
            and on (instance) outrider_device_memory_bytes{owner!~"target|engine|suffix"}
        for: 1h
        labels:
          severity: info
        annotations:
          summary: Speculation gains nothing on {{ $labels.instance }}.
          description: The proposer's memory would serve better as KV, if this load is the usual one.

      - alert: OutriderLowAcceptance
        # By each draft's first token, which depends on neither its length, its shape nor its trimming.
        expr: |
          rate(outrider_full_drafts_total{first_token="right"}[10m])
            / ignoring (first_token) (sum without (first_token) (rate(outrider_full_drafts_total[10m])) > 0.1) < 0.5
            unless avg_over_time(outrider_estimated_speedup[10m]) > 1.1
            and on (instance) outrider_device_memory_bytes{owner!~"target|engine|suffix"}
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Only {{ $value | humanizePercentage }} of drafts begin right on {{ $labels.instance }}.
          description: Look for a change in traffic, temperature or weights, with outrider bench --compare.

      - alert: OutriderP99PullsAway
        expr: |
          histogram_quantile(0.99, rate(vllm:request_time_per_output_token_seconds_bucket[10m]))
            / histogram_quantile(0.5, rate(vllm:request_time_per_output_token_seconds_bucket[10m])) > 4
            and increase(vllm:request_time_per_output_token_seconds_count[10m]) >= 100
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Time per token at P99 is {{ $value | printf "%.1f" }} times P50 on {{ $labels.instance }}.
          description: Look for preemptions, long prompts, and requests that accept little.

      - alert: OutriderKvPressure
        expr: |
          avg_over_time(vllm:kv_cache_usage_perc[5m]) > 0.9
            or rate(vllm:num_preemptions_total[5m]) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The KV pool is full on {{ $labels.instance }}.
          description: Quantize, take a smaller proposer or none, or add a replica. See outrider plan.

      - alert: OutriderEngineStalled
        # At once, and for a while, since a liveness probe may soon end the server.
        expr: min_over_time(outrider_engine_healthy[5m]) == 0
        labels:
          severity: critical
        annotations:
          summary: The engine has stalled or failed on {{ $labels.instance }}.
          description: Every request gets a 503. Read the log, and restart the server.
