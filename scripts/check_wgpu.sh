#!/usr/bin/env bash
# Runs the suites of every back end on this machine's adapter: with all its optional features, and then without each.
# Arguments go to the tests. LAMINAR_FAMILIES=a,b takes only those families.
set -euo pipefail
cd "$(dirname "$0")/.."

suites=(golden::exact invariance:: tentative:: rounding:: formats:: packagings::every_packaging_matches prefixes:: split_kv:: sparse:: mtp::a_layer_that_knows generated:: ports:: layer_norm:: pooled::backends:: adapters::backends:: vision::backends::)
for without in "" subgroups dots f16; do
    echo "==> without: ${without:-nothing}"
    LAMINAR_DEVICES=wgpu LAMINAR_WGPU_WITHOUT=$without cargo test --workspace --test it -- "${suites[@]}" --skip reports:: "$@"
done
cargo test --workspace --test it -- --include-ignored wgpu_device:: "$@"
