"""A claim is a file in cases/. It crosses its cases (a table's rows) with its variants (the columns).

A run's settings are those at the top of the file, then its case's, then its variant's. They are the
keywords of `irl.train`, and each of the three may also hold the runner's own keys:

    command    "expert" trains with `irl.train_expert`
    sweep      a bundled sweep, whose shared settings lie under all others. Its cases serve if there are none
    recorded   a function in demos.py, which records the demos
    study      a function in studies.py, which trains and measures; `arguments` holds its keywords
    figure     the figure that the table shows, where it is not "score"
    seeds      by default 0, 1 and 2
    only       the variants that a case runs, where it does not run all

`[columns]` maps each heading of the table to a variant, or to "VARIANT.FIGURE" for another of its figures.

In place of variants, `[without]` may map each of some mechanisms to the settings that turn it off. The
variants are then the rows of an orthogonal design, in which each mechanism is off in half of the runs.
"""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from scipy.linalg import hadamard

from irl.config.fields import Settings
from irl.config.layers import merge

ROOT = Path(__file__).resolve().parents[2]
CASES = Path(__file__).parent / "cases"
# The final comparison is off, since its episodes would take the place of the last evaluation's.
EVALUATION: Settings = {"eval": {"every": 10**9, "final_episodes": 0}}


@dataclass(frozen=True)
class Claim:
    name: str
    shared: Settings
    cases: dict[str, Settings]
    variants: dict[str, Settings]
    columns: dict[str, str]
    lacking: dict[str, list[str]] = field(
        default_factory=dict
    )  # of a design: the variants without each mechanism

    @classmethod
    def read(cls, file: Path) -> "Claim":
        shared = tomllib.loads(file.read_text())
        cases = shared.pop("cases", None)
        if cases is None:
            cases = {case.pop("name"): case for case in _sweep(shared["sweep"])["case"]}
        if "without" in shared:
            variants, lacking = _design(shared.pop("without"))
            return cls(file.stem, shared, cases, variants, {}, lacking)
        variants = shared.pop("variants", {"default": {}})
        columns = shared.pop("columns", {name: name for name in variants})
        return cls(file.stem, shared, cases, variants, columns)

    def settings(self, case: str, variant: str) -> Settings:
        own = merge(self.shared, self.cases[case], self.variants[variant])
        swept = {}
        if "sweep" in own:
            swept = {
                key: value for key, value in _sweep(own.pop("sweep")).items() if key not in ("grid", "case")
            }
        return merge(EVALUATION, swept, own)

    def runs(self, seeds: list[int] | None = None) -> Iterator[tuple[str, str, int]]:
        """Each case, variant and seed."""
        for case, own in self.cases.items():
            for variant in own.get("only", self.variants):
                for seed in seeds or self.settings(case, variant).get("seeds", [0, 1, 2]):
                    yield case, variant, seed


def all_claims() -> dict[str, Claim]:
    return {file.stem: Claim.read(file) for file in sorted(CASES.glob("*.toml"))}


def _design(without: dict[str, Settings]) -> tuple[dict[str, Settings], dict[str, list[str]]]:
    variants: dict[str, Settings] = {}
    lacking: dict[str, list[str]] = {mechanism: [] for mechanism in without}
    for number, signs in enumerate(hadamard(2 ** len(without).bit_length())):
        off = [mechanism for mechanism, sign in zip(without, signs[1:], strict=False) if sign < 0]
        variants[f"row-{number:02}"] = merge({}, *(without[mechanism] for mechanism in off))
        for mechanism in off:
            lacking[mechanism].append(f"row-{number:02}")
    return variants, lacking


def _sweep(name: str) -> Settings:
    return tomllib.loads((ROOT / "configs" / f"{name}.toml").read_text())
