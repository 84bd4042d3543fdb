# A fix that the CPU image needs on every machine goes here. One for a single machine goes in ~/.glasshound/vllm-cpu.yaml.
services:
  vllm:
    image: vllm/vllm-openai-cpu:v0.35.0
    # Profiling with the largest media takes minutes on a CPU, and the cache's size is given below anyway.
    entrypoint: [vllm, serve, /models/main, --skip-mm-profiling]
    environment:
      VLLM_CPU_KVCACHE_SPACE: "2"  # GiB
    cap_add:
      - SYS_NICE  # to bind its threads and memory to a NUMA node
