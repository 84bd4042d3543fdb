# Glasshound adds cpu.yaml or gpu.yaml, then the user's own file, then the model's flags and its files, read-only.
services:
  vllm:
    entrypoint: [vllm, serve, /models/main]
    init: true
    ports:
      - "127.0.0.1:${GLASSHOUND_VLLM_PORT:?}:8000"
    environment:
      VLLM_API_KEY: "${GLASSHOUND_VLLM_KEY:?}"
      HF_HUB_OFFLINE: "1"
      VLLM_NO_USAGE_STATS: "1"
      VLLM_CACHE_ROOT: /cache
    volumes:
      - cache:/cache
    shm_size: 4gb
    stop_grace_period: 3s

volumes:
  # What vLLM compiles. It outlives the container, so that the next start is shorter.
  cache:
    name: glasshound-vllm-cache
