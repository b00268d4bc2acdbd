# From the top of the source:
#   docker build --file deploy/docker/Dockerfile --tag warmfs:0.1.0 .
# It needs BuildKit: before Docker 23, set DOCKER_BUILDKIT=1.
ARG BASE=debian:12-slim

FROM ${BASE} AS build
COPY . /src
RUN package=$(/src/deploy/package/make-deb /build) && mv "$package" /warmfs.deb

FROM ${BASE}
# ibverbs-providers has the drivers of RDMA cards, which the package only recommends.
RUN --mount=type=bind,from=build,source=/warmfs.deb,target=/tmp/warmfs.deb \
    apt-get update && \
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        /tmp/warmfs.deb ibverbs-providers && \
    rm -rf /var/lib/apt/lists/*
EXPOSE 7460
ENTRYPOINT ["warmfs"]
CMD ["--help"]
