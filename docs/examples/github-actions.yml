# Runs bench.toml as three shards, and puts the merged report in the run's summary.
# Set the repository variable RUNNER_GIT to the address that you install runner from.
name: benchmark
on: pull_request
permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - run: cargo install --locked --git "$SOURCE" --root . runner
        env:
          SOURCE: ${{ vars.RUNNER_GIT }}
      - uses: actions/upload-artifact@v4
        with:
          name: runner
          path: bin/runner

  shard:
    needs: build
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: runner
          path: bin
      - run: chmod +x bin/runner && bin/runner bench.toml --shard ${{ matrix.shard }}/3 --format json --out shards
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: shards/*.json

  merge:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: downloaded
          merge-multiple: true
      - run: chmod +x downloaded/runner && downloaded/runner merge downloaded/*.json --format md,json,html --out merged
      - if: ${{ !cancelled() }}
        run: |
          grep -v '^!\[' merged/bench.md >> "$GITHUB_STEP_SUMMARY"
          if [ -e reports/bench.json ]; then
            downloaded/runner compare reports/bench.json merged/bench.json >> "$GITHUB_STEP_SUMMARY"
          fi
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: merged
