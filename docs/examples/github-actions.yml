# Measures a pull request against its base, in turns, and fails if it is slower or worse.
# It needs no secret or variable, so it also works for a pull request from a fork.
name: benchmark
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
permissions:
  contents: read
env:
  # Replace this with the address that you install runner from.
  SOURCE: https://example.com/runner.git

jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      # This checks out the pull request merged into its base, so the first parent is that base.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2
          lfs: true
      - run: cargo install --locked --git "$SOURCE" runner
      # A reviewer accepts a change to the rules by giving it the label `new-rules`.
      - run: runner bench.toml --base HEAD^1 --format comment ${NEW_RULES:+--new-rules}
        env:
          NEW_RULES: ${{ contains(github.event.pull_request.labels.*.name, 'new-rules') && 'yes' || '' }}
      - if: ${{ !cancelled() }}
        run: cat reports/bench.comment.md >> "$GITHUB_STEP_SUMMARY"
