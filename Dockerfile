# docs/serving.md says how to run it. This file has not been built.
FROM python:3.15-slim

# Triton compiles a GPU's kernels with a C compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

COPY . /src
RUN pip install --no-cache-dir -r /src/requirements/cuda.txt /src \
    && useradd --create-home nimble \
    && install --directory --owner nimble /home/nimble/.cache

USER nimble
WORKDIR /home/nimble
EXPOSE 8000
HEALTHCHECK --start-period=10m CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["nimble", "serve", "--host", "0.0.0.0"]
