# A tag such as v0.1.0 publishes binaries. It also publishes the image if the repository has the
# variables DOCKER_IMAGE and DOCKER_USERNAME and the secret DOCKER_TOKEN.
name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  binaries:
    strategy:
      matrix:
        # The oldest Ubuntu on offer, since a binary needs at least the glibc that it was built with.
        include:
          - {runner: ubuntu-22.04, platform: linux-x86_64}
          - {runner: ubuntu-22.04-arm, platform: linux-arm64}
          - {runner: macos-15, platform: macos-arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install 1.95 --profile minimal
      - run: cargo +1.95 build --release --locked
      - name: Check that the tag is the version
        run: test "$(target/release/shardgate --version)" = "shardgate ${GITHUB_REF_NAME#v}"
      - name: Pack
        run: |
          name=shardgate-${GITHUB_REF_NAME#v}-${{ matrix.platform }}
          mkdir "$name"
          cp -R target/release/shardgate LICENSE README.md CHANGELOG.md docs mappings "$name"
          tar -czf "$name.tar.gz" "$name"
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.platform }}
          path: "*.tar.gz"

  release:
    needs: binaries
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: binary-*
          merge-multiple: true
      - run: sha256sum -- *.tar.gz >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*.tar.gz SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}

  images:
    if: vars.DOCKER_IMAGE != ''
    needs: binaries
    strategy:
      matrix:
        # A runner for each, since compiling under emulation is slow.
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    env:
      IMAGE: ${{ vars.DOCKER_IMAGE }}
    steps:
      - uses: actions/checkout@v5
      - uses: docker/login-action@v3
        with:
          username: ${{ vars.DOCKER_USERNAME }}
          password: ${{ secrets.DOCKER_TOKEN }}
      - name: Build, try and push
        run: |
          tag=$IMAGE:${GITHUB_REF_NAME#v}-${{ matrix.arch }}
          docker build --tag "$tag" .
          docker run --detach --publish 127.0.0.1:9308:9308 "$tag"
          curl --fail --retry 10 --retry-all-errors http://127.0.0.1:9308/readyz
          docker push "$tag"

  manifest:
    needs: images
    runs-on: ubuntu-24.04
    env:
      IMAGE: ${{ vars.DOCKER_IMAGE }}
    steps:
      - uses: docker/login-action@v3
        with:
          username: ${{ vars.DOCKER_USERNAME }}
          password: ${{ secrets.DOCKER_TOKEN }}
      - name: Join the architectures under one tag
        run: |
          tag=$IMAGE:${GITHUB_REF_NAME#v}
          docker buildx imagetools create --tag "$tag" --tag "$IMAGE:latest" "$tag-amd64" "$tag-arm64"
