import csv
import io
import json
import re
import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import irl
from irl.distill.material import opened
from irl.distill.preferences import ANSWERS, read_preferences

ROWS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.sampled_from(list(ANSWERS))), min_size=1)
sharing_a_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture(scope="module")
def source(homing_run):
    with opened(homing_run, None, None) as source:
        yield source


@pytest.fixture
def read(source, tmp_path):
    """The answers in a file's bytes, with each clip as its number among the run's demos."""
    demos = irl.load_demos(source.config.demos)
    starts = demos.observations[demos.episode_ends - demos.lengths].ravel().tolist()

    def answers(data):
        (file := tmp_path / "answers.csv").write_bytes(data)
        found = read_preferences(file, None, source, "state")
        numbers = np.array([starts.index(float(clip[0, 0])) for clip in found.clips])
        return [(*pair, wins) for pair, wins in zip(numbers[found.pairs], found.first_wins, strict=True)]

    return answers


@sharing_a_folder
@given(
    ROWS,
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([str, str.title, " {} ".format]),
    st.permutations(range(4)),
)
def test_answers_are_read_however_they_were_saved(
    read, rows, encoding, separator, end, quoting, style, order
):
    table = [("first", "second", "better", "note"), *((*row, "café, yes") for row in rows), (0, 1, "", "")]
    writer = csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=end, quoting=quoting)
    writer.writerows([style(str(row[column])) for column in order] for row in table)
    assert read((text.getvalue() + end).encode(encoding)) == [(a, b, ANSWERS[word]) for a, b, word in rows]


@sharing_a_folder
@given(
    st.lists(
        st.tuples(
            ROWS,
            st.sampled_from(",;\t"),
            st.sampled_from(
                ["", "sep={}\n", "Which is better{0}{0}\n\n", "Say if first or second is better\n"]
            ),
            st.permutations(range(3)),
        ),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_files_with_titles_that_are_joined_end_to_end_are_read_as_one(read, files, encoding):
    data = b""
    for rows, separator, title, order in files:
        table = [("first", "second", "better"), *rows]
        lines = (separator.join(str(row[column]) for column in order) + "\r\n" for row in table)
        data += (title.format(separator) + "".join(lines)).encode(encoding)
    assert read(data) == [(a, b, ANSWERS[word]) for rows, *_ in files for a, b, word in rows]


@sharing_a_folder
@given(st.binary(max_size=60) | st.text('01,"\n\0first', max_size=40).map(str.encode))
def test_any_bytes_give_answers_or_a_message(read, tail):
    try:
        assert read(b"first,second,better\n" + tail)
    except irl.InputError as error:
        assert "answers.csv" in str(error)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "first, second, better"),
        ("a,b,winner\n0,1,first", "first, second, better"),
        ("first,second,better,better\n0,1,first,second", "two columns named better"),
        ("first,second,better\n0,1,", "no answers"),
        ("first,second,better\n0,1,first\n0,1,left", "Line 3 has 'left'"),
        ("first,second,better\n0,4,first", "the clips are 0 to 3"),
        ("first,second,better\n-1,0,first", "the clip '-1'"),
        ("first,second,better,clips\n0,1,first,gone.h5", "--clips"),
    ],
)
def test_faults_are_named(read, text, cause):
    with pytest.raises(irl.InputError, match=cause):
        read(text.encode())


def test_the_page_numbers_the_clips_that_are_saved_beside_it(homing_run, cli, tmp_path):
    page = tmp_path / "ask.html"
    code, out, _ = cli("ask", homing_run.path, "--pairs", 5, "--clip-steps", 8, "--out", page, "--json")
    clips = irl.load_demos(file := json.loads(out)["clips"])
    assert (code, clips.lengths.tolist()) == (0, [8] * 10)

    text = page.read_text()
    assert json.loads(re.search(r"const sheet = (\{.*?\})", text)[1])["clips"] == file
    lines = re.findall(r'<polyline class="\w+" points="(.*?)"', text)
    heights = np.array([[-float(point.split(",")[1]) for point in line.split()] for line in lines])
    for drawn, saved in zip(heights.reshape(5, 16), clips.observations.reshape(5, 16), strict=True):
        assert np.corrcoef(drawn, saved)[0, 1] > 0.99


def test_a_later_page_keeps_the_clips_of_earlier_answers(homing_run, tmp_path):
    ask = {"out": tmp_path / "ask.html", "pairs": 3, "clip_steps": 8}
    first = irl.ask_preferences(homing_run.path, **ask)["clips"]
    (answers := tmp_path / "ask.csv").write_text(f"first,second,better,clips\n0,1,first,{first}\n")
    second = irl.ask_preferences(homing_run.path, preferences=answers, force=True, **ask)["clips"]
    assert {str(file) for file in tmp_path.glob("*.h5")} == {first, second} != {first}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"pairs": 0}, "pairs"), ({"pairs": 1001}, "at most 1000"), ({"out": "ask.csv"}, "must end in .html")],
)
def test_bad_requests_for_a_page_are_named(homing_run, tmp_path, arguments, cause):
    with pytest.raises(irl.InputError, match=cause):
        irl.ask_preferences(homing_run.path, **{"out": tmp_path / "ask.html"} | arguments)


def test_clips_that_moved_with_their_answers_are_found_and_never_mixed_up(source, homing_run, tmp_path):
    for name in ("a.h5", "b.h5"):
        shutil.copy(homing_run.config.demos, tmp_path / name)
    rows = ["first,second,better,clips", "0,1,first,/gone/a.h5", "0,1,second,C:\\gone\\b.h5"]
    (file := tmp_path / "answers.csv").write_text("\n".join(rows))
    assert read_preferences(file, None, source, "state").first_wins.tolist() == [1, 0]
    with pytest.raises(irl.InputError, match="several files"):
        read_preferences(file, tmp_path / "a.h5", source, "state")
