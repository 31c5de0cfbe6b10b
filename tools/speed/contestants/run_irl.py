"""This package: python run_irl.py train|expert SETTINGS_JSON. It prints each row of metrics as JSON."""

import json
import sys

import irl

if __name__ == "__main__":
    start = irl.train if sys.argv[1] == "train" else irl.train_expert
    start(out="run", config=json.loads(sys.argv[2]), callback=lambda row: print(json.dumps(row), flush=True))
