import pytest

from irl.recovery.conclusion import conclusion


def concluded(epic, figure="score", **levels):
    agents = {
        f"{name}_reward": {"success_rate": None, "score": 0.5, figure: own} for name, own in levels.items()
    }
    return conclusion({"epic": epic, "retrain": {"agents": agents} if levels else None, "transfer": None})


@pytest.mark.parametrize(
    ("text", "said", "unsaid"),
    [
        (concluded(0.1), ["is close to", "was not tested"], "teaches"),
        (concluded(None, learned=0.9, true=1, constant=0), ["could not be measured", "It teaches"], "But"),
        (concluded(0.3, learned=0.9, constant=0.85), ["partly resembles", "says little"], "true reward,"),
        (concluded(0.6, learned=0.1, true=0.2, constant=0), ["not like", "does not teach", "too few"], "But"),
        (concluded(0.6, "success_rate", learned=0.1, true=1), ["succeeds 10%", "succeeds 100%"], "too few"),
    ],
)
def test_the_conclusion_says_what_the_figures_support(text, said, unsaid):
    assert all(words in text for words in said) and unsaid not in text
