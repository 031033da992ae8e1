# Builds the release files for a tag, and keeps them with the run. It publishes nothing.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - run: rustup target add aarch64-unknown-linux-gnu
      - run: scripts/release.sh
      - name: Try the wheel in an empty folder
        run: |
          python3 -m venv "$RUNNER_TEMP/trial"
          "$RUNNER_TEMP/trial/bin/pip" install target/release-files/*x86_64.whl
          cd "$RUNNER_TEMP/trial"
          bin/runner init "$GITHUB_WORKSPACE/specs/assets/shapes.onnx"
          bin/runner runner.toml
      - uses: actions/upload-artifact@v6
        with:
          name: release-files
          path: target/release-files
