"""All that shows beside a probe of the env. One fault shows in several ways, so the most telling speaks."""

import numpy as np

from irl.demos.check.dynamics import diagnose, opening_findings
from irl.demos.check.findings import Finding
from irl.demos.check.law import Law, law_of
from irl.demos.check.pictures import picture_findings
from irl.demos.check.probe import Probe
from irl.demos.check.scales import scale_findings
from irl.demos.check.stated import halved_action_findings, rate_findings
from irl.demos.check.stillness import stillness_findings, stuck_column_findings
from irl.demos.check.voting import compared
from irl.demos.pooling import file_names, file_of_episodes

MOST_FILES = 16  # of a pool, that are each compared alone


def findings_of(probe: Probe, transitions: np.ndarray | None) -> list[Finding]:
    """`transitions` is the env's table, if it is a finite MDP."""
    demos = probe.demos
    plain = stillness_findings(demos, probe) or picture_findings(probe)
    if plain:
        return plain
    law = law_of(probe, transitions)
    log = compared(probe, law, np.arange(demos.episodes)) if law else None
    rates = rate_findings(demos, probe.env, probe.env_name, log)
    if rates:
        return rates
    if log and log.law.exact and not len(log.missed):
        return _of_files(probe, log.law)

    diagnosis = diagnose(probe, log) if log else None
    if diagnosis and diagnosis.complete:
        observed = scale_findings(probe, log, moves_tell=False)
    else:
        observed = scale_findings(probe, log, moves_tell=True) or stuck_column_findings(probe)
    second = opening_findings(probe, log, diagnosis) if log else []
    if any(finding.clear for finding in observed):  # observations in another unit can pass for actions in one
        return [diagnosis.finding, *observed] if diagnosis and not diagnosis.mend else second + observed
    if diagnosis:
        return [*second, diagnosis.finding, *observed]
    pooled = _of_files(probe, law) if law else []
    return (pooled or second) + observed or halved_action_findings(demos, probe.spaces, probe.env_name, log)


def _of_files(probe: Probe, law: Law) -> list[Finding]:
    """In a pool, the sound files would outvote a faulty one."""
    names, findings = file_names(probe.demos), []
    for number, name in enumerate(names[:MOST_FILES] if len(names) > 1 else []):
        log = compared(probe, law, np.flatnonzero(file_of_episodes(probe.demos) == number))
        diagnosis = diagnose(probe, log) if log else None
        if diagnosis:
            findings.append(diagnosis.finding._replace(text=f"In {name}: {diagnosis.finding.text}"))
    return findings
