import re

import pytest

from irl.cli.main import main


@pytest.mark.parametrize("command", ["train", "expert"])
def test_the_usual_help_leaves_them_to_help_more(command, capsys):
    names, found = re.compile(r"\b(a2c|pg|es|ars|linucb|lints|diayn|tdm|pearl)\b"), []
    for flag in ("--help", "--help-more"):
        with pytest.raises(SystemExit):
            main([command, flag])
        found.append(set(names.findall(capsys.readouterr().out)))
    assert not found[0] and len(found[1]) == 9
