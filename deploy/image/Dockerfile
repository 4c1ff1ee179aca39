# docker buildx build --platform linux/amd64,linux/arm64 -f deploy/image/Dockerfile .
FROM rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /src
COPY . .
RUN --mount=type=cache,id=target-$TARGETARCH,target=/src/target deploy/image/compile /out

FROM scratch
COPY --from=build /out/ /
USER 65532:65532
ENTRYPOINT ["/barrier-server"]
