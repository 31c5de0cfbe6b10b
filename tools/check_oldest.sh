#!/usr/bin/env bash
# Runs the main job briefly with the Python of `make oldest`, and fails unless its steps were compiled.
# Usage: tools/check_oldest.sh VENV
set -euo pipefail
PATH=$(cd "$1" && pwd)/bin:$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export IRL_CACHE_DIR=$scratch/cache

compiled() {
  "$@" 2>&1 | tee log
  grep -q "Updates ran compiled" log && ! grep -qi "eager" log || { echo "A step did not compile." >&2; exit 1; }
}

irl record Hopper-v5 --episodes 2 --out demos.h5
compiled irl train --demos demos.h5 --steps 1500 --cloning.steps 1000 --compile always \
  --eval.every 1500 --eval.episodes 2 --out run
compiled irl resume run --steps 2000
irl eval run --episodes 2
irl export run --out policy.onnx
python - <<'PYTHON'
import numpy as np
from onnx.reference import ReferenceEvaluator

import irl

obs = irl.load_demos("demos.h5").observations[:50].astype(np.float32)
(exported,) = ReferenceEvaluator("policy.onnx").run(["action"], {"observation": obs})
np.testing.assert_allclose(exported, irl.load_policy("run").predict(obs, deterministic=True)[0], atol=1e-4)
print("The main job works on", irl.core.runtime.versions())
PYTHON
