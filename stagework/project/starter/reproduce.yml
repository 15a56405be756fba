# Reproduces a pull request, and posts how its model compares with the base branch's.
# These commands are tested on a local remote. The workflow has not been run on GitHub.
name: Reproduce
on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: reproduce-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  reproduce:
    runs-on: ubuntu-latest
    env:
      BASE: ${{ github.event.pull_request.base.sha }}
      # Add what your DVC remote needs. A fork's pull request gets no secrets, so it cannot pull.
      # AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
      # AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "$python"
          cache: pip
      - name: Install
        run: pip install --extra-index-url https://download.pytorch.org/whl/cpu -r requirements.txt
      - name: Reproduce
        run: |
          # What the author has not pushed is made again.
          if [ -n "$(dvc remote list)" ]; then dvc pull --allow-missing; fi
          dvc repro
      - name: Compare
        # The comment has counts, and none of your examples. --fail-if-worse would fail the check.
        run: |
          stagework compare "$BASE" --seeds 3 --format markdown > "$RUNNER_TEMP/comparison.md"
          cat "$RUNNER_TEMP/comparison.md" >> "$GITHUB_STEP_SUMMARY"
      - name: Post
        # A fork's pull request may not comment.
        if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/comparison.md"
