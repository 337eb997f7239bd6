# From the top of the checkout: docker build -f packaging/Dockerfile -t finback .
FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package finback

FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -r /var/lib/apt/lists/* \
    && useradd --system --user-group --uid 747 --home-dir /data finback \
    && install -d -m 700 -o finback -g finback /data /data/identity
COPY --from=build /source/target/release/finback /usr/local/bin/
USER 747
ENV FINBACK_DATA=/data
VOLUME /data
ENTRYPOINT ["finback"]
CMD ["up"]
