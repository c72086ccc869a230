# A GitHub workflow that benchmarks a server every night, and fails if it is worse than on the last five nights.
# It needs a runner that has `tokometer` and can reach the server, and a gate.toml with the load.
name: Nightly benchmark

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly-benchmark

jobs:
  benchmark:
    runs-on: self-hosted
    env:
      SERVER_URL: ${{ vars.SERVER_URL }}
      TOKOMETER_API_KEY: ${{ secrets.SERVER_KEY }}
      NIGHT: ${{ github.run_id }}-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v4

      - uses: actions/cache/restore@v4
        with:
          path: history
          key: benchmarks-${{ env.NIGHT }}
          restore-keys: benchmarks-

      - name: Measure
        run: tokometer run "$SERVER_URL" gate.toml --wait 10m --max-error-rate 1% --out "history/$NIGHT"

      # A slower night joins the baseline too, so that a change which is kept stops failing after some nights.
      - name: Compare with the last five nights
        run: |
          mapfile -t baseline < <(find history -mindepth 1 -maxdepth 1 ! -name "$NIGHT" | sort -V | tail -n 5)
          if ((${#baseline[@]})); then
            tokometer compare --base "${baseline[@]}" --new "history/$NIGHT" --format junit > junit.xml
          fi

      - name: Draw the last 60 nights
        if: ${{ !cancelled() }}
        run: |
          find history -mindepth 1 -maxdepth 1 | sort -V | head -n -60 | xargs -r rm -r
          tokometer report history --out trend.html
          tokometer report history --format markdown >> "$GITHUB_STEP_SUMMARY"

      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with:
          path: history
          key: benchmarks-${{ env.NIGHT }}

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: benchmark
          path: |
            trend.html
            junit.xml
