model: HuggingFaceTB/SmolLM2-1.7B-Instruct
host: 0.0.0.0
port: 9000
served-model-name: [smol, default]
dtype: half
max-model-len: 4k
max_num_seqs: 32
gpu-memory-utilization: 0.85
tensor-parallel-size: 2
quantization: bitsandbytes
enable-prefix-caching: false
enforce-eager: true
trust-remote-code: true
enable-auto-tool-choice: true
tool-call-parser: llama3_json
reasoning-parser: deepseek_r1
override-generation-config: '{"temperature": 0.5}'
speculative-config:
  method: draft_model
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  num_speculative_tokens: 4
  draft_tensor_parallel_size: 1
  disable_by_batch_size: 24
