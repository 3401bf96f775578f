#!/usr/bin/env bash
# Runs the suites of every back end on this machine's adapter: with all its optional features, and then without each.
# Arguments go to the tests. LAMINAR_FAMILIES=a,b takes only those families.
set -euo pipefail
cd "$(dirname "$0")/.."

mapfile -t suites < scripts/backend_suites.txt
for without in "" subgroups dots f16; do
    echo "==> without: ${without:-nothing}"
    LAMINAR_DEVICES=wgpu LAMINAR_WGPU_WITHOUT=$without cargo test --workspace --test it -- golden::exact "${suites[@]}" "$@"
done
cargo test --workspace --test it -- --include-ignored wgpu_device:: "$@"
