# For `promtool test rules`. Each case has servers that must not alert beside those that must.
rule_files:
  - ../../examples/monitoring/alerts.yaml
evaluation_interval: 1m

tests:
  - name: OutriderNoEstimatedGain
    interval: 1m
    input_series:
      - series: 'outrider_estimated_speedup{instance="flat"}'
        values: 1+0x80
      - series: 'outrider_steps_total{instance="flat"}'
        values: 0+600x80
      - series: 'outrider_estimated_speedup{instance="gaining"}'
        values: 1.4+0x80
      - series: 'outrider_steps_total{instance="gaining"}'
        values: 0+600x80
      - series: 'outrider_estimated_speedup{instance="idle"}'
        values: 1+0x80
      - series: 'outrider_steps_total{instance="idle"}'
        values: 0+0x80
      - series: 'outrider_estimated_speedup{instance="default"}'
        values: 1+0x80
      - series: 'outrider_steps_total{instance="default"}'
        values: 0+600x80
      - series: 'outrider_device_memory_bytes{instance="default", owner="suffix"}'
        values: 0+0x80
      - series: 'outrider_device_memory_bytes{instance="flat", owner="eagle"}'
        values: 0+0x80
      - series: 'outrider_device_memory_bytes{instance="gaining", owner="eagle"}'
        values: 0+0x80
      - series: 'outrider_device_memory_bytes{instance="idle", owner="eagle"}'
        values: 0+0x80
    alert_rule_test:
      - {alertname: OutriderNoEstimatedGain, eval_time: 30m, exp_alerts: []}
      - alertname: OutriderNoEstimatedGain
        eval_time: 70m
        exp_alerts:
          - exp_labels: {instance: flat, severity: info}
            exp_annotations:
              summary: Speculation gains nothing on flat.
              description: The proposer's memory would serve better as KV, if this load is the usual one.

  - name: OutriderLowAcceptance
    interval: 1m
    input_series:
      - series: 'outrider_full_drafts_total{instance="low", first_token="right"}'
        values: 0+180x60
      - series: 'outrider_full_drafts_total{instance="low", first_token="wrong"}'
        values: 0+420x60
      - series: 'outrider_full_drafts_total{instance="good", first_token="right"}'
        values: 0+420x60
      - series: 'outrider_full_drafts_total{instance="good", first_token="wrong"}'
        values: 0+180x60
      - series: 'outrider_full_drafts_total{instance="pays", first_token="right"}'
        values: 0+180x60
      - series: 'outrider_full_drafts_total{instance="pays", first_token="wrong"}'
        values: 0+420x60
      - series: 'outrider_estimated_speedup{instance="pays"}'
        values: 1.2+0x60
      - series: 'outrider_full_drafts_total{instance="quiet", first_token="right"}'
        values: 0+0x60
      - series: 'outrider_full_drafts_total{instance="quiet", first_token="wrong"}'
        values: 0+1x60
      - series: 'outrider_full_drafts_total{instance="default", first_token="right"}'
        values: 0+180x60
      - series: 'outrider_full_drafts_total{instance="default", first_token="wrong"}'
        values: 0+420x60
      - series: 'outrider_device_memory_bytes{instance="default", owner="suffix"}'
        values: 0+0x80
      - series: 'outrider_device_memory_bytes{instance="low", owner="eagle"}'
        values: 0+0x80
      - series: 'outrider_device_memory_bytes{instance="good", owner="eagle"}'
        values: 0+0x80
      - series: 'outrider_device_memory_bytes{instance="pays", owner="eagle"}'
        values: 0+0x80
      - series: 'outrider_device_memory_bytes{instance="quiet", owner="eagle"}'
        values: 0+0x80
    alert_rule_test:
      - {alertname: OutriderLowAcceptance, eval_time: 15m, exp_alerts: []}
      - alertname: OutriderLowAcceptance
        eval_time: 45m
        exp_alerts:
          - exp_labels: {instance: low, severity: warning}
            exp_annotations:
              summary: Only 30% of drafts begin right on low.
              description: Look for a change in traffic, temperature or weights, with outrider bench --compare.

  - name: OutriderP99PullsAway
    interval: 1m
    input_series:
      - series: 'vllm:request_time_per_output_token_seconds_bucket{instance="wide", le="0.01"}'
        values: 0+50x60
      - series: 'vllm:request_time_per_output_token_seconds_bucket{instance="wide", le="0.1"}'
        values: 0+100x60
      - series: 'vllm:request_time_per_output_token_seconds_bucket{instance="wide", le="+Inf"}'
        values: 0+100x60
      - series: 'vllm:request_time_per_output_token_seconds_count{instance="wide"}'
        values: 0+100x60
      - series: 'vllm:request_time_per_output_token_seconds_bucket{instance="even", le="0.01"}'
        values: 0+100x60
      - series: 'vllm:request_time_per_output_token_seconds_bucket{instance="even", le="0.1"}'
        values: 0+100x60
      - series: 'vllm:request_time_per_output_token_seconds_bucket{instance="even", le="+Inf"}'
        values: 0+100x60
      - series: 'vllm:request_time_per_output_token_seconds_count{instance="even"}'
        values: 0+100x60
      - series: 'vllm:request_time_per_output_token_seconds_bucket{instance="quiet", le="0.01"}'
        values: 0+1x60
      - series: 'vllm:request_time_per_output_token_seconds_bucket{instance="quiet", le="0.1"}'
        values: 0+2x60
      - series: 'vllm:request_time_per_output_token_seconds_bucket{instance="quiet", le="+Inf"}'
        values: 0+2x60
      - series: 'vllm:request_time_per_output_token_seconds_count{instance="quiet"}'
        values: 0+2x60
    alert_rule_test:
      - {alertname: OutriderP99PullsAway, eval_time: 10m, exp_alerts: []}
      - alertname: OutriderP99PullsAway
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: wide, severity: warning}
            exp_annotations:
              summary: Time per token at P99 is 9.8 times P50 on wide.
              description: Look for preemptions, long prompts, and requests that accept little.

  - name: OutriderKvPressure
    interval: 1m
    input_series:
      - series: 'vllm:kv_cache_usage_perc{instance="full"}'
        values: 0.95+0x30
      - series: 'vllm:num_preemptions_total{instance="full"}'
        values: 0+0x30
      - series: 'vllm:kv_cache_usage_perc{instance="preempting"}'
        values: 0.6+0x30
      - series: 'vllm:num_preemptions_total{instance="preempting"}'
        values: 0+10x30
      - series: 'vllm:kv_cache_usage_perc{instance="roomy"}'
        values: 0.6+0x30
      - series: 'vllm:num_preemptions_total{instance="roomy"}'
        values: 0+1x30
    alert_rule_test:
      - {alertname: OutriderKvPressure, eval_time: 5m, exp_alerts: []}
      - alertname: OutriderKvPressure
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: full, severity: warning}
            exp_annotations:
              summary: The KV pool is full on full.
              description: Quantize, take a smaller proposer or none, or add a replica. See outrider plan.
          - exp_labels: {instance: preempting, severity: warning}
            exp_annotations:
              summary: The KV pool is full on preempting.
              description: Quantize, take a smaller proposer or none, or add a replica. See outrider plan.

  - name: OutriderEngineStalled
    interval: 1m
    input_series:
      - series: 'outrider_engine_healthy{instance="stuck"}'
        values: 1 1 1 1 1 1 1 0 stale
      - series: 'outrider_engine_healthy{instance="recovered"}'
        values: 1 1 0 1 1 1 1 1 1 1
    alert_rule_test:
      - {alertname: OutriderEngineStalled, eval_time: 1m, exp_alerts: []}
      - alertname: OutriderEngineStalled
        eval_time: 9m
        exp_alerts:
          - exp_labels: {instance: stuck, severity: critical}
            exp_annotations:
              summary: The engine has stalled or failed on stuck.
              description: Every request gets a 503. Read the log, and restart the server.
