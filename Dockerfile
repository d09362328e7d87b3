FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo install --locked --path crates/wardkey --root /out

FROM debian:bookworm-slim
# The certificates are for upstreams and PostgreSQL, and curl is for the health check.
# There is no bubblewrap: it works only in a container that has lost much of its own confinement.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/wardkey wardkey \
    && install -d -o wardkey -g wardkey -m 700 /var/lib/wardkey
COPY --from=build /out/bin/wardkey /usr/local/bin/
COPY LICENSE /usr/share/doc/wardkey/
RUN mkdir /etc/wardkey && wardkey init /etc/wardkey/wardkey.toml

USER 10001:10001
WORKDIR /var/lib/wardkey
VOLUME /var/lib/wardkey
EXPOSE 7341
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["curl", "--fail", "--silent", "--show-error", "--noproxy", "*", "http://127.0.0.1:7341/readyz"]
ENTRYPOINT ["wardkey"]
CMD ["serve", "--config=/etc/wardkey/wardkey.toml", "--data=/var/lib/wardkey", "--listen=0.0.0.0:7341", "--public-url=http://localhost:7341"]
