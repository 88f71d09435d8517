# The binary, the C library and CA certificates, with no shell and no package manager.
#
#   docker build -t tollbridge .
#   docker run --read-only --cap-drop all -p 8348:8348 tollbridge relay ws://0.0.0.0:8348 udp://game:7777

ARG BUILDER=rust:1.95-slim-bookworm
ARG RUNTIME=scratch

FROM ${BUILDER} AS build
WORKDIR /src
# `release` builds sooner, and gives a slower binary. `pgo` takes twice as long as `dist`, and gives the
# fastest. The others inherit from `release`, so all are stripped.
ARG PROFILE=dist
ENV CARGO_PROFILE_RELEASE_STRIP=symbols

# The dependencies, under an empty program. This layer lasts until a manifest changes.
COPY Cargo.toml Cargo.lock ./
COPY crates/decode/Cargo.toml crates/decode/
COPY crates/model/Cargo.toml crates/model/
COPY crates/pcap/Cargo.toml crates/pcap/
COPY fuzz/Cargo.toml fuzz/
RUN for crate in . crates/* fuzz; do mkdir "$crate/src" && touch "$crate/src/lib.rs"; done \
 && echo 'fn main() {}' > src/main.rs \
 && if [ "$PROFILE" = pgo ]; then \
      apt-get update && apt-get install --yes --no-install-recommends python3 && rustup component add llvm-tools; \
    else cargo build --profile "$PROFILE" --locked; fi

# Cargo goes by file times, and the sources may be older than the empty program.
COPY . .
RUN touch crates/*/src/lib.rs src/lib.rs src/main.rs \
 && if [ "$PROFILE" = pgo ]; then benches/relay/build-pgo; else cargo build --profile "$PROFILE" --locked; fi \
 && install -D "target/$PROFILE/tollbridge" /out/usr/local/bin/tollbridge

# The proxy and the C library read /etc/hosts and ask DNS by themselves, so the linked libraries are all it takes.
RUN ldd /out/usr/local/bin/tollbridge | grep -o '/[^ ]*' | xargs cp --parents --dereference -t /out \
 && cp --parents -t /out /etc/ssl/certs/ca-certificates.crt \
      /usr/share/doc/ca-certificates/copyright /usr/share/doc/libc6/copyright /usr/share/doc/libgcc-s1/copyright \
 && install -D -m 644 -t /out/usr/share/doc/tollbridge LICENSE-* \
 && echo 'hosts: files dns' > /out/etc/nsswitch.conf \
 && install -d -m 1777 /out/tmp \
 && install -d /out/var/lib /empty

FROM ${RUNTIME}
COPY --from=build /out/ /
# For what the proxy writes: captures, the file store, logs and keys. A new volume that is mounted here takes on its owner.
COPY --from=build --chown=65532:65532 /empty /var/lib/tollbridge
WORKDIR /var/lib/tollbridge
ENV STATE_DIRECTORY=/var/lib/tollbridge
# Not every runtime leaves a sign that this is a container.
ENV PATH=/usr/local/bin TOLLBRIDGE_ADMIN=0.0.0.0:9560 container=oci
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
EXPOSE 9560
HEALTHCHECK --interval=10s --timeout=5s CMD ["tollbridge", "healthcheck"]
ENTRYPOINT ["tollbridge"]

ARG VERSION=unknown
ARG REVISION=unknown
LABEL org.opencontainers.image.title="Tollbridge" \
      org.opencontainers.image.description="A programmable proxy for game traffic" \
      org.opencontainers.image.licenses="MIT OR Apache-2.0" \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.revision="${REVISION}"
