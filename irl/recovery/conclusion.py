"""What a study of a reward comes to, in plain words."""

from typing import Any

NEAR, FAR = 0.2, 0.5  # by EPIC, on which unrelated rewards lie at about 0.7
GOOD, POOR = 0.8, 0.3  # of a score, or of a rate of success
CLEAR_GAP = 0.2  # between two agents of one seed each


def conclusion(result: dict[str, Any]) -> str:
    sentences = [_likeness(result)]
    for key, place in (("retrain", "a fresh agent"), ("transfer", "a fresh agent in the changed env")):
        if result[key]:
            sentences += _teaching(result[key]["agents"], place)
    if not (result["retrain"] or result["transfer"]):
        sentences.append("Whether it can teach a fresh agent was not tested.")
    return " ".join(sentences)


def _likeness(result: dict[str, Any]) -> str:
    if (distance := result["epic"]) is None:
        return "The reward's distance from the true one could not be measured."
    verdict = "is close to" if distance < NEAR else "partly resembles" if distance < FAR else "is not like"
    return f"The reward {verdict} the true one (EPIC {distance:.2f}, where 0 is the same and 0.7 unrelated)."


def _teaching(agents: dict[str, dict[str, Any]], place: str) -> list[str]:
    by_success = agents["learned_reward"]["success_rate"] is not None
    levels = {name: row["success_rate" if by_success else "score"] for name, row in agents.items()}
    own, true, constant = (levels.get(f"{name}_reward") for name in ("learned", "true", "constant"))
    if own is None:
        return [f"There is no scale on which to judge {place}."]

    def shown(level: float) -> str:
        return f"succeeds {level:.0%} of the time" if by_success else f"scores {level:.2f}"

    verdict = "teaches" if own >= GOOD else "partly teaches" if own >= POOR else "does not teach"
    sentences = [f"It {verdict} {place}, which {shown(own)} (one seed)."]
    if true is not None:
        excuse = (
            ", so the steps may be too few to tell"
            if max(own, true) < GOOD and true < own + CLEAR_GAP
            else ""
        )
        sentences.append(f"On the true reward, such an agent {shown(true)}{excuse}.")
    elif own < GOOD:
        sentences.append("No agent had the true reward, so the steps may be too few to tell.")
    if constant is not None and own >= POOR and constant > own - CLEAR_GAP:
        sentences.append(f"But on a constant reward it {shown(constant)}, so this says little of the reward.")
    return sentences
