import json
import os
import subprocess
import sys

import pytest

import irl
from irl.errors import InputError
from tests.support.runs import learned_arrays


def test_two_processes_hold_equal_weights_and_resume_exactly(tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    local = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    subprocess.run(
        [*command, *local, "-m", "tests.support.teammate", tmp_path],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        check=True,
        timeout=200,
    )
    first, second = (json.loads((tmp_path / f"rounds-{rank}.json").read_text()) for rank in (0, 1))
    assert [row["weights"] for row in first] == [row["weights"] for row in second]
    assert len({row["weights"] for row in first}) > 30 and first[-1]["replay"] != second[-1]["replay"]
    for agent in ("sac", "ppo"):
        assert learned_arrays(tmp_path / f"{agent}-broken") == learned_arrays(tmp_path / f"{agent}-whole")
    assert all("recurrent" in (tmp_path / f"refusal-{rank}.txt").read_text() for rank in (0, 1))
    assert float((tmp_path / "strangest-memory-0.txt").read_text()) < 1e-5  # each state was visited
    with pytest.raises(InputError, match="of 2 processes, and is resumed in 1"):
        irl.resume(tmp_path / "sac-whole", steps=200)
