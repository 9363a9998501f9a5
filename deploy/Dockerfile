# From the top of the repository: docker build -f deploy/Dockerfile -t daskclust .
# The full image has a compiler, for fastcluster, and for openTSNE on arm64.
FROM python:3.14-bookworm AS wheels
COPY deploy/requirements.txt /src/
RUN pip wheel --no-cache-dir --no-deps -r /src/requirements.txt -w /wheels

FROM python:3.14-slim-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -r /var/lib/apt/lists
RUN --mount=from=wheels,source=/wheels,target=/wheels pip install --no-cache-dir --no-deps /wheels/*
COPY pyproject.toml README.md LICENSE /src/
COPY daskclust /src/daskclust
# The image ships without bytecode for the standard library, which would slow every start.
RUN pip install --no-cache-dir --no-deps /src && pip check \
    && python -m compileall -q -x '/(test|tests|site-packages)/' /usr/local/lib/python3.14

# /tmp is the only place written to, so the root file system can be read-only.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
WORKDIR /tmp
USER 10001:10001
ENTRYPOINT ["daskclust"]
