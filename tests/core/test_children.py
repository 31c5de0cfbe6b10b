"""No child outlives a parent that is killed, and a fork leaves no trace but its answer."""

import gc
import os
import subprocess
import sys
from contextlib import closing

import pytest

from irl.core.children import Fork

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has neither forks nor SIGTERM")

SERVERS = """
import os, signal, sys, time
from irl.core.children import outlast_stop_signals

def stubborn(*pipes):
    outlast_stop_signals()
    print("ready", file=sys.stderr, flush=True)
    time.sleep(99)

def saving(*pipes):
    signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.2), sys.exit("saved")))
    print("ready", file=sys.stderr, flush=True)
    time.sleep(99)
"""


@pytest.mark.parametrize(
    ("start", "last_words"),
    [
        ("Fork(stubborn)", ""),
        ("Child(stubborn, grace=0.1)", ""),
        ("Child(saving, grace=math.inf)", "saved\n"),
    ],
)
def test_an_orphan_is_asked_to_stop_and_killed_after_its_grace(start, last_words, tmp_path):
    (tmp_path / "servers.py").write_text(SERVERS)
    (tmp_path / "script.py").write_text(
        "import math, time\n"
        "from irl.core.children import Child, Fork\n"
        "from servers import saving, stubborn\n"
        f"child = {start}\n"
        "print('started', flush=True)\n"
        "time.sleep(99)\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], **pipes) as parent:
        assert (parent.stdout.readline(), parent.stderr.readline()) == ("started\n", "ready\n")
        parent.kill()
        assert parent.communicate(timeout=30)[1] == last_words  # the pipe is open while the child lives


def test_a_fork_answers_at_any_length_and_prints_nothing_twice(tmp_path, monkeypatch):
    with (tmp_path / "printed").open("w") as buffered:
        monkeypatch.setattr(sys, "stdout", buffered)
        print("before")
        with closing(Fork(lambda: print("inside") or "x" * 10**6)) as fork:
            assert len(fork.result()) == 10**6
    assert (tmp_path / "printed").read_text() == "before\ninside\n"


def test_a_fork_leaves_its_parents_garbage_alone():
    freed = []

    class Cycle:
        def __del__(self):
            freed.append(True)

    gc.disable()
    try:
        garbage = Cycle()
        garbage.itself = garbage
        del garbage
        with closing(Fork(lambda: (gc.collect(), freed)[1], unwatched=True)) as fork:
            assert fork.result() == []
    finally:
        gc.enable()
