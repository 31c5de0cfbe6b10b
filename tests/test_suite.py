"""tools/suite.py, on a tiny task."""

from functools import partial

import irl
from tests.support.runs import tiny
from tools import suite


def test_the_table_has_the_default_beside_its_controls_and_leaves_out_missing_demos(tmp_path, monkeypatch):
    demos = partial(irl.record, suite.plants.hold_level, "irl/Tank-v0", episodes=3)
    monkeypatch.setitem(suite.TASKS, "tank", suite.Task(demos, 96, tiny(eval={"every": 48})))
    for variant in (*suite.VARIANTS, "default"):  # the second time, it is already done
        suite.train("tank", variant, 0, tmp_path, tmp_path)
    suite.train("hopper", "default", 0, tmp_path, tmp_path)
    suite.rank_by_match("tank", tmp_path)

    _, _, score, success = (line.strip("| ").split(" | ") for line in suite.table(tmp_path).splitlines())
    default, control = (irl.Run(tmp_path / f"tank/{name},seed=0") for name in ("default", "no-cloning"))
    assert score[2:4] == [
        f"{default.metrics[0]['score']:.2f}",
        f"**{default.score:.2f}** ({default.score:.2f})",
    ]
    assert score[5] == f"{control.score:.2f} (1)" and control.config.cloning.steps == 0
    assert -1 <= float(score[7]) <= 1 and success[0] == "tank, success"
