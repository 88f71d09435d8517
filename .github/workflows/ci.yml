# Tests every change, and builds the binaries and the image. A tag such as v1.2.3 publishes them.
name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The suite makes network namespaces and runs podman, whose store cannot lie on an overlay.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
      volumes: [/var/lib/containers]
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-node@v5
        with: {node-version: 20}
      - uses: mamba-org/setup-micromamba@v3
        with: {init-shell: none, micromamba-binary-path: /usr/local/bin/micromamba}
      - run: rustup component add clippy rustfmt
      - run: git config --global --add safe.directory "$PWD"
      - run: .ci/run

  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: Build the image
        run: |
          version=$(sed -n '0,/^version = /s/^version = "\(.*\)"/\1/p' Cargo.toml)
          if [[ $GITHUB_REF_TYPE == tag && $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::the tag is $GITHUB_REF_NAME, but Cargo.toml has $version"
            exit 1
          fi
          echo "VERSION=$version" >>"$GITHUB_ENV"
          docker build --tag "tollbridge:$version" --build-arg VERSION="$version" --build-arg REVISION="$GITHUB_SHA" \
            --build-arg PROFILE=pgo --label org.opencontainers.image.source="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
      - name: Run it, and pack its binary
        env:
          ARCH: ${{ matrix.arch }}
        run: |
          test "$(docker image inspect --format '{{.Size}}' "tollbridge:$VERSION")" -lt 30000000
          docker run --detach --name demo --read-only --cap-drop all "tollbridge:$VERSION" demo --listen 0.0.0.0:8080
          timeout 60 sh -c 'until docker exec demo tollbridge healthcheck; do sleep 1; done'
          docker cp demo:/usr/local/bin/tollbridge "$RUNNER_TEMP/tollbridge"
          docker rm --force demo
          .ci/pack "$RUNNER_TEMP/tollbridge" "dist/tollbridge-$VERSION-linux-$ARCH"
          docker save "tollbridge:$VERSION" | gzip >"dist/tollbridge-$VERSION-image-$ARCH.tar.gz"
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.arch }}
          path: dist/*.tar.gz
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with: {merge-multiple: true}
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *.tar.gz >SHA256SUMS
          flags=(--verify-tag --generate-notes)
          if [[ $GITHUB_REF_NAME == *-* ]]; then flags+=(--prerelease); fi
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" -- *.tar.gz SHA256SUMS

  push-image:
    if: github.ref_type == 'tag' && vars.REGISTRY != ''
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      packages: write
    steps:
      - uses: actions/download-artifact@v7
        with: {merge-multiple: true}
      - env:
          REGISTRY: ${{ vars.REGISTRY }}
          REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          image=$REGISTRY/${GITHUB_REPOSITORY,,}:$version
          docker login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_TOKEN"
          for arch in amd64 arm64; do
            docker load --input "tollbridge-$version-image-$arch.tar.gz"
            docker tag "tollbridge:$version" "$image-$arch"
            docker push "$image-$arch"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
