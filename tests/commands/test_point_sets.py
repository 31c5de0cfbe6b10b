import pickle

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from scipy.stats import multivariate_normal

import irl
from irl.commands.fit import MARKING, PICTURE
from irl.config.reading import ReadConfig
from irl.demos.points import as_table, read_points
from irl.runs.setup import set_up_imitation
from tests.support.runs import tiny

POINTS = np.random.default_rng(0).normal(size=(20, 2)).round(3)
MATCHING = tiny(method="smm", cloning={"steps": 0, "weight": 0})


@pytest.mark.learning
def test_the_logit_is_the_log_ratio_of_two_gaussians(seed):
    densities = multivariate_normal([0.5, 0], [[1, 0.3], [0.3, 0.6]]), multivariate_normal([-0.5, 0.3], 1.2)
    rng = np.random.default_rng(seed)
    expert, other = (density.rvs(50_000, rng) for density in densities)
    fitted = irl.fit_discriminator(expert, other, seed=seed, discriminator={"penalty_weight": 0})
    ratio = densities[0].logpdf(expert) - densities[1].logpdf(expert)
    assert ratio.std() > 0.8 and np.abs(fitted.logit(expert) - ratio).mean() < 0.12


@pytest.mark.learning
@pytest.mark.parametrize(
    ("method", "formula"),
    [
        ("gail", lambda h: np.logaddexp(0, h)),
        ("fairl", lambda h: np.maximum(-h * np.exp(h), 0)),
        ("w1", lambda h: h),
    ],
)
def test_each_objective_tells_the_sets_apart_and_pays_its_formula(method, formula, seed):
    fitted = irl.fit_discriminator(POINTS[:, 0] + 6, POINTS[:, 0], method=method, steps=200, seed=seed)
    np.testing.assert_allclose(
        fitted.reward([0, 3, 6]), formula(fitted.logit([0, 3, 6]).clip(-10, 10)), atol=1e-5
    )
    assert fitted.accuracy > 0.8 and np.diff(fitted.logit([0, 6])).item() > 2


@pytest.mark.learning
def test_three_ways_pay_nothing_where_neither_side_has_been(seed):
    sides = POINTS / 10, POINTS / 10 + [0.4, 0]
    settings = {"three_way": True, "uniform_range": 12}
    fitted = irl.fit_discriminator(*sides, steps=1000, seed=seed, discriminator=settings)
    near_expert, near_other, far = fitted.reward([[0, 0], [0.4, 0], [-0.7, 0.7]])
    assert near_expert > 0.5 and near_other < -0.5 and far == 0


def test_the_command_draws_its_picture_once(cli, tmp_path):
    command = "fit", "ring", "spiral", "--steps", 20, "--out", tmp_path / "fit.png"
    assert cli(*command)[0] == 0 and (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    code, _, error = cli(*command)
    assert code == 2 and "--force" in error


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".svg", ".pdf"])
def test_its_picture_is_told_from_a_users_of_the_same_size(suffix, tmp_path):
    own, users = tmp_path / f"own{suffix}", tmp_path / f"users{suffix}"
    Figure(figsize=(11, 4.6)).savefig(own, dpi=130, **MARKING[suffix])
    Figure(figsize=(11, 4.6)).savefig(users, dpi=130)
    assert PICTURE.matches(own) and not PICTURE.matches(users)


SAVERS = {
    "a.npy": lambda path: np.save(path, POINTS),
    "a.npz": lambda path: np.savez(path, POINTS),
    "bare.txt": lambda path: np.savetxt(path, POINTS),
    "named.csv": lambda path: np.savetxt(path, POINTS, delimiter=",", header="y,x", comments=""),
    "german.csv": lambda path: path.write_text(
        "\ufeffx;y\r\n" + "".join(f"{x};{y}\r\n".replace(".", ",") for x, y in POINTS)
    ),
    "bare.pkl": lambda path: path.write_bytes(pickle.dumps(POINTS)),
    "rl_swiss.pkl": lambda path: path.write_bytes(pickle.dumps({"xy_data": POINTS})),
    "a.pt": lambda path: torch.save(torch.from_numpy(POINTS), path),
}


@pytest.mark.parametrize("name", SAVERS)
def test_points_read_alike_however_they_were_saved(name, tmp_path):
    SAVERS[name](tmp_path / name)
    np.testing.assert_allclose(as_table(read_points(tmp_path / name, ReadConfig())), POINTS, atol=1e-6)


def test_a_first_line_that_may_be_a_header_or_a_point_is_refused(tmp_path):
    np.savetxt(tmp_path / "a.csv", POINTS, delimiter=",", header="0,1", comments="")
    with pytest.raises(irl.InputError, match="may be the point"):
        read_points(tmp_path / "a.csv", ReadConfig())


def test_points_fill_the_named_columns_in_order():
    settings = MATCHING | {"discriminator": {"columns": [2, 0]}}
    rows = set_up_imitation(POINTS, "Pendulum-v1", settings).target.expert.rows
    np.testing.assert_allclose(rows[:, [2, 0]], POINTS, atol=1e-6)


@pytest.mark.parametrize(
    ("points", "changes", "message"),
    [
        (None, {}, "needs points"),
        (POINTS, {}, "2 columns, and the observation has 3"),
        (np.full((4, 3), np.nan), {}, "Point 0 holds nan in column 0"),
        (np.ones((4, 3)), {"discriminator": {"inputs": "state-action"}}, "states alone"),
    ],
)
def test_points_that_cannot_be_matched_are_refused(points, changes, message, tmp_path):
    with pytest.raises(irl.InputError, match=message):
        irl.train(points, "Pendulum-v1", out=tmp_path / "run", **MATCHING | changes)
    assert not (tmp_path / "run").exists()
