import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import irl
from tests.support.demo_files import assert_holds, csv_rows, csv_text, flat, make_episodes

EPISODES = make_episodes(obs_size=11)
ROWS = csv_rows(EPISODES)


@pytest.fixture
def load(tmp_path):
    def saved(text, **read):
        (tmp_path / "log.csv").write_text(text if isinstance(text, str) else csv_text(text))
        return irl.load_demos(tmp_path / "log.csv", **read)

    return saved


def changed(row, column, value):
    rows = [list(cells) for cells in ROWS]
    rows[row][ROWS[0].index(column)] = value
    return rows


def without(*columns, rows=ROWS):
    return [[cell for name, cell in zip(ROWS[0], row, strict=True) if name not in columns] for row in rows]


@given(
    separator=st.sampled_from([",", ";", "\t", "|", " ", ", "]),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from(["", "Café log, 3 runs; final\n\n", "sep=;\n", "# by hand\nrate,50\n"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    order=st.permutations(range(len(ROWS[0]))),
    empty=st.sampled_from(["", "\n", "  \n", None]),
    note=st.booleans(),
)
def test_a_table_as_people_save_it_gives_the_clean_result(
    tmp_path_factory, separator, decimal, encoding, newline, title, case, order, empty, note
):
    rows = [[case(row[index]).replace(".", decimal) for index in order] for row in ROWS]
    rows = [[*row, "note" if row is rows[0] else "fine, 2 tries"][: None if note else -1] for row in rows]
    rows = [[f'"{cell}"' if separator[0] in cell else cell for cell in row] for row in rows]
    gap = separator * (len(order) - 1) + "\n" if empty is None else empty
    text = title + csv_text(rows[:4], separator) + gap + csv_text(rows[4:], separator) + gap
    path = tmp_path_factory.mktemp("csv") / "log"
    path.write_bytes(text.replace("\n", newline).encode(encoding))
    assert_holds(irl.load_demos(path), EPISODES, ("finals",))


@pytest.mark.parametrize(
    "rows",
    [
        without("episode"),
        without("episode", "step"),
        [ROWS[0], *ROWS[:0:-1]],
        [ROWS[0], *sorted(ROWS[1:], key=lambda row: row[1])],
        [*ROWS[:5], ROWS[0], *ROWS[5:]],
        [ROWS[0], ["-", "-", *["rad"] * 16], *ROWS[1:]],
        [["# " + ROWS[0][0], *ROWS[0][1:]], *ROWS[1:]],
        [[*row, ""] for row in ROWS],
        [[str(index - 1) if index else "", *row] for index, row in enumerate(ROWS)],
        [[name.replace("obs_", "State[") + "] (m)" * ("obs" in name) for name in ROWS[0]], *ROWS[1:]],
        [ROWS[0], *([f"run {row[0]}", *row[1:]] for row in ROWS[1:])],
        [ROWS[0], *([*row[:-2], *(("", "TRUE")[int(flag)] for flag in row[-2:])] for row in ROWS[1:])],
        [["obs", *ROWS[0][13:]], *([f"[{' '.join(row[2:13])}]", *row[13:]] for row in ROWS[1:])],
    ],
)
def test_logs_that_are_laid_out_otherwise_give_the_clean_result(load, rows):
    assert_holds(load(rows), EPISODES, ("finals",))


@pytest.mark.parametrize("dropped", [(), ("episode",), ("episode", "step")])
def test_a_last_row_without_an_action_is_the_final_observation(load, dropped):
    rows = [ROWS[0]]
    for index, episode in enumerate(EPISODES):
        rows += [row for row in ROWS[1:] if row[0] == str(index)]
        rows.append([*map(str, [index, len(episode.actions), *episode.obs[-1]]), *[""] * 5])
    assert_holds(load(without(*dropped, rows=rows)), EPISODES)


def test_no_successor_is_invented_across_a_missing_row(load):
    demos = load([*ROWS[:2], *ROWS[3:]])
    assert demos.has_successor[:3].tolist() == [False, True, False]


def test_columns_without_a_header_are_given_by_number(load):
    names = {"observations": [str(index) for index in range(2, 13)], "actions": ["13", "14"]}
    assert_holds(load(ROWS[1:], **names, rewards="15", episode="0", terminated="16"), EPISODES, ("finals",))


def test_a_bare_array_from_pandas_loses_its_header_and_index(tmp_path):
    obs = flat(EPISODES)["observations"]
    rows = [["", *map(str, range(11))], *([str(i), *map(str, row)] for i, row in enumerate(obs))]
    (tmp_path / "observations.csv").write_text(csv_text(rows))
    np.testing.assert_array_equal(irl.load_demos(tmp_path, horizon=12).observations, obs)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (ROWS[1:], "18 columns and no header"),
        (changed(3, "obs_4", "1.2.3"), "Line 4 has '1.2.3' in the column obs_4"),
        (changed(3, "obs_4", '"1,234"'), "Line 4 has '1,234' .* decimal point"),
        (changed(3, "obs_4", "1,5"), "Line 4 has 19 cells, where the table has 18"),
        ([*ROWS[:-1], ROWS[-1][:5]], "Line 13 has 5 cells"),
        (changed(0, "obs_4", "obs_3"), "numbers of obs_0.* skip or repeat"),
        (changed(0, "step", "Reward"), "Each of Reward, reward could be the rewards"),
        (changed(2, "step", "0"), "Episode 0.* has step 0 twice"),
        (changed(2, "episode", ""), "Row 1 names no episode"),
        (without("step", rows=changed(2, "episode", "1")), "id comes back"),
        (without("episode", "step", "terminated", "truncated"), "boundaries are missing"),
        ("obs_y,obs_x,done\n1,2,1\n", "no numbers give their order.*--read.observations obs_y obs_x"),
        ("obs;done\n1,234;0\n2,500;1\n", "'1,234' could mark decimals or thousands"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_is_ambiguous_is_named(load, rows, cause):
    with pytest.raises(irl.InputError, match=cause):
        load(rows)


def test_a_stated_decimal_mark_settles_it_and_an_unknown_column_is_pointed_out(load):
    demos = load("obs;torque;done\n1,234;0;0\n2,500;0;1\n", decimal="comma")
    assert (
        demos.observations.tolist() == [1.234, 2.5] and "If one of torque is, name it" in demos.assumptions[0]
    )
