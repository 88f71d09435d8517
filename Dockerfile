# The binary and the C library, with no shell and no package manager.
#
#   docker build -t tollbridge .
#   docker run --read-only --cap-drop all -p 8348:8348 tollbridge relay ws://0.0.0.0:8348 udp://game:7777

ARG BUILDER=rust:1.95-slim-bookworm
ARG RUNTIME=scratch

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
# Cargo goes by file times, and these may be older than a cached build of other sources.
RUN --mount=type=cache,id=tollbridge-registry,target=/usr/local/cargo/registry \
    --mount=type=cache,id=tollbridge-target,target=/src/target \
    touch src/lib.rs src/main.rs \
 && CARGO_PROFILE_RELEASE_STRIP=symbols cargo build --release --locked \
 && install -D target/release/tollbridge /out/usr/local/bin/tollbridge
# The C library reads /etc/hosts and asks DNS by itself, so the linked libraries are all it takes.
RUN ldd /out/usr/local/bin/tollbridge | grep -o '/[^ ]*' | xargs cp --parents --dereference -t /out \
 && cp --parents /usr/share/doc/libc6/copyright /usr/share/doc/libgcc-s1/copyright /out \
 && install -d /out/etc \
 && echo 'hosts: files dns' > /out/etc/nsswitch.conf

FROM ${RUNTIME}
COPY --from=build /out/ /
COPY LICENSE-* /usr/share/doc/tollbridge/
ENV PATH=/usr/local/bin TOLLBRIDGE_ADMIN=0.0.0.0:9560
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
EXPOSE 9560
HEALTHCHECK --interval=10s --timeout=5s CMD ["tollbridge", "healthcheck"]
ENTRYPOINT ["tollbridge"]
