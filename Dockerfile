# See docs/install.md for how to run it.
FROM --platform=$BUILDPLATFORM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH GOARM=7 go build -trimpath -ldflags '-s -w' -o /out/souk ./cmd/souk

# Debian and not an empty image, so that there are commands to share and more can be installed.
FROM debian:bookworm-slim
RUN apt-get update \
	&& apt-get install -y --no-install-recommends ca-certificates tini \
	&& rm -rf /var/lib/apt/lists/* \
	&& useradd --uid 7685 --user-group --create-home --home-dir /data souk
COPY --from=build /out/souk /usr/local/bin/souk
USER souk
WORKDIR /data
ENV SOUK_DIR=/data/node
VOLUME /data
EXPOSE 7685/tcp 7685/udp
# tini reaps what shared commands leave behind.
ENTRYPOINT ["tini", "--", "souk"]
CMD ["up"]
