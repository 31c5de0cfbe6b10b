#!/usr/bin/env bash
# Installs the package outside the checkout, from a built wheel or from the committed git tree,
# and checks that it learns Pendulum from the bundled expert.
# Usage: tools/check_install.sh wheel|git [irl train flags]
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv env
case "${1:-}" in
  wheel)
    env/bin/pip install --quiet --target builder -c "$checkout/constraints.txt" build
    PYTHONPATH=builder env/bin/python -m build --outdir dist "$checkout" >/dev/null
    source=$(echo dist/*.whl) ;;
  git) source="git+file://$checkout" ;;
  *) echo "usage: $0 wheel|git [irl train flags]" >&2; exit 2 ;;
esac
shift
env/bin/pip install --quiet --no-compile -c "$checkout/constraints.txt" "$source"

# Without cloning, so that the score shows the whole loop at work.
[ $# -gt 0 ] || set -- --config no-cloning --steps 5000 --eval.every 5000
env/bin/irl train --env Pendulum-v1 --out run "$@"
env/bin/irl report run --out report.html
env/bin/python - <<'PYTHON'
import sys
import irl

assert irl.__file__.startswith(sys.prefix), irl.__file__
assert irl.Run("run").score > 0.8, irl.Run("run").score
PYTHON
