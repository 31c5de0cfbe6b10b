"""The main job, on a Python that lacks what Windows lacks."""

import os
import signal
import subprocess
import sys

import pytest

import irl
from tests.support import envs
from tests.support.runs import tiny

POSIX_ONLY = {
    os: "fork getuid geteuid killpg mkfifo sched_getaffinity set_blocking setpgid setsid sysconf uname",
    signal: "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGPROF alarm pthread_kill pthread_sigmask setitimer",
}


@pytest.fixture
def no_posix(monkeypatch):
    for module, names in POSIX_ONLY.items():
        for name in names.split():
            monkeypatch.delattr(module, name, raising=False)
    for name in ("fcntl", "grp", "pwd", "resource", "termios"):
        monkeypatch.setitem(sys.modules, name, None)
    start = subprocess.Popen.__init__

    def checked(self, *arguments, **options):
        assert not any(options.get(name) for name in ("pass_fds", "preexec_fn", "start_new_session"))
        assert options.get("process_group") is None
        start(self, *arguments, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", checked)


def test_the_main_job_needs_nothing_that_only_posix_has(no_posix, tmp_path):
    def interrupt(row):
        if row["step"] == 48:
            signal.raise_signal(signal.SIGINT)

    demos, run = tmp_path / "d\u00e9mos.h5", tmp_path / "\u8d70\u884c"
    irl.record(envs.balance, "StayAlive-v0", episodes=2, out=demos)
    with pytest.raises(KeyboardInterrupt, match="Saved step 48"):
        irl.train(demos, out=run, callback=interrupt, workers={"enabled": True}, **tiny())
    assert irl.resume(run).finished
    assert irl.evaluate(run, episodes=1)["mean_return"] > 0
