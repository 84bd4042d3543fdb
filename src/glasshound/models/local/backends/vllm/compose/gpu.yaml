services:
  vllm:
    image: vllm/vllm-openai:v0.35.0
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["${GLASSHOUND_VLLM_GPU:-0}"]
              capabilities: [gpu]
