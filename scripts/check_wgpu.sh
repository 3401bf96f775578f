#!/usr/bin/env bash
# Runs the suites of every back end on this machine's adapter: with all its optional features, and then without each.
# Arguments go to the tests. LAMINAR_FAMILIES=a,b takes only those families.
set -euo pipefail
cd "$(dirname "$0")/.."

suites=$(grep -v skip scripts/backend_suites.txt)
for without in "" subgroups dots f16; do
    # A process keeps every shader that it has compiled, and those of all the suites take over 10 GB on lavapipe.
    for suite in golden::exact_numerics_give $suites; do
        echo "==> $suite, without: ${without:-nothing}"
        LAMINAR_DEVICES=wgpu LAMINAR_WGPU_WITHOUT=$without cargo test --workspace --test it -- "$suite" --skip reports:: "$@"
    done
done
cargo test --workspace --test it -- --include-ignored wgpu_device:: "$@"
