name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  IS_PRERELEASE: ${{ contains(github.ref_name, '-') }}

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  build:
    strategy:
      matrix:
        include:
          - { target: aarch64-apple-darwin, runner: macos-15 }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          # The runner's glibc, 2.35, is the oldest that the binaries are sure to run on.
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-22.04-arm }
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-22.04 }
          # Static, so that users need no Visual C++ runtime.
          - { target: x86_64-pc-windows-msvc, runner: windows-2025, suffix: .exe, rustflags: -C target-feature=+crt-static }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      RUSTUP_TOOLCHAIN: stable
      RUSTFLAGS: ${{ matrix.rustflags }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - run: cargo build --release --locked --target "$TARGET"
      - name: Check that the binaries are of the tag's version, and work
        run: |
          cd "target/$TARGET/release"
          diff <(./weir-shim --version) <(echo "weir ${GITHUB_REF_NAME#v}")
          ./weir demo
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: |
            target/${{ matrix.target }}/release/weir${{ matrix.suffix }}
            target/${{ matrix.target }}/release/weir-shim${{ matrix.suffix }}
          if-no-files-found: error

  package:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          pattern: "*-*-*"
          path: binaries
      # Artifacts lose their modes.
      - run: chmod +x binaries/*/*
      - run: daemon/packaging/build.js binaries dist --repository "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  github:
    needs: [test, package]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
      - run: >-
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes --prerelease="$IS_PRERELEASE"
          ./*.tar.gz ./*.zip SHA256SUMS weir.rb
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}

  npm:
    needs: github
    runs-on: ubuntu-24.04
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
      - name: Publish the platform packages, then the one that depends on them
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          registry=$(npm config get registry)
          npm config set "${registry#https:}:_authToken" "$NPM_TOKEN"
          [ "$IS_PRERELEASE" = true ] && tag=next || tag=latest
          for tarball in ./npm/platforms/*.tgz ./npm/*.tgz; do
            # A version can be published only once, and a second run must get past those that were.
            name=$(tar -xzOf "$tarball" package/package.json | jq -r .name)
            if [ -z "$(npm view "$name@${GITHUB_REF_NAME#v}" version 2>/dev/null)" ]; then
              npm publish "$tarball" --tag "$tag" --access public --provenance
            fi
          done

  homebrew:
    needs: github
    if: vars.HOMEBREW_TAP != '' && !contains(github.ref_name, '-')
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
      - uses: actions/checkout@v5
        with:
          repository: ${{ vars.HOMEBREW_TAP }}
          token: ${{ secrets.HOMEBREW_TAP_TOKEN }}
          path: tap
      - working-directory: tap
        run: |
          install -D --mode 644 ../weir.rb Formula/weir.rb
          git add Formula/weir.rb
          git -c user.name="$GITHUB_ACTOR" -c user.email="$GITHUB_ACTOR_ID+$GITHUB_ACTOR@users.noreply.github.com" \
            commit --message "Update weir to ${GITHUB_REF_NAME#v}"
          git push
