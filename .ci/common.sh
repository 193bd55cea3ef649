# Sourced by each script here. Moves to the top of the checkout.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Prints a Python expression over the JSON on standard input, which it knows as `it`.
from_json() {
    python3 -c "import json, sys; it = json.load(sys.stdin); print($1)"
}

crate=tower-llm-limits
metadata=$(cargo metadata --no-deps --format-version 1)
target=$(from_json 'it["target_directory"]' <<<"$metadata")
manifest=$(from_json "json.dumps(next(each for each in it['packages'] if each['name'] == '$crate'))" <<<"$metadata")

step() {
    printf '\n== [%d s] %s\n' "$SECONDS" "$*"
    "$@"
}
