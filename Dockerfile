# An image with the efa command and rdma-core. Run make dist first.
FROM debian:trixie-slim
RUN apt-get update && \
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ibverbs-providers && \
    rm -rf /var/lib/apt/lists/*
ARG TARGETARCH
COPY dist/efa-linux-$TARGETARCH /usr/local/bin/efa
ENTRYPOINT ["efa"]
