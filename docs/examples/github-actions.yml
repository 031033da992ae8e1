# Measures a pull request against its base, in turns, and fails if it is slower or answers differ.
# Set the repository variable RUNNER_GIT to the address that you install runner from.
name: benchmark
on: pull_request
permissions:
  contents: read

jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          lfs: true
      - run: cargo install --locked --git "$SOURCE" runner
        env:
          SOURCE: ${{ vars.RUNNER_GIT }}
      - run: runner bench.toml --base "$BASE" --format comment
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
      - if: ${{ !cancelled() }}
        run: cat reports/bench.comment.md >> "$GITHUB_STEP_SUMMARY"
