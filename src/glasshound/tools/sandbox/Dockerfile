# The sandbox's image. Glasshound builds it at the first use, and again when this file changes.
FROM python:3.12-slim-bookworm
RUN apt-get update \
    && apt-get install --yes --no-install-recommends fonts-wqy-microhei git make ripgrep \
    && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir "matplotlib>=3.11" "numpy>=2" "openpyxl>=3.1" "pandas>=2.2" "tabulate>=0.9"
