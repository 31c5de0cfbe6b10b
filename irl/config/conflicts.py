"""Settings that cannot work together, each with its reason."""

from collections.abc import Iterator

from irl.config.schema import DiscriminatorConfig, ImitationConfig


def conflicts(config: ImitationConfig, has_actions: bool) -> Iterator[str]:
    method, discriminator = config.method, config.discriminator
    if method == "smm" and (discriminator.inputs != "state" or any(_uses_of_actions(config))):
        yield "smm matches points, with no actions or successors: it takes states alone, and no cloning."
    for use in () if has_actions else _uses_of_actions(config):
        yield f"The demos hold no actions, which {use} needs. The defaults learn from states alone."
    if config.offline and config.cloning.steps == 0:
        yield f"Here {method} gets its policy by cloning alone, so cloning.steps must be 1 or more."
    if method in ("firl", "maxent") and (discriminator.shaped or discriminator.three_way):
        yield f"{method} learns one plain reward, so discriminator.shaped and three_way must be off."
    if method == "firl" and discriminator.loss != "logistic":
        yield "firl reads a density ratio from the discriminator, which only the logistic loss gives."
    yield from discriminator_conflicts(discriminator)


def discriminator_conflicts(config: DiscriminatorConfig) -> Iterator[str]:
    if config.three_way and (config.shaped or config.loss != "logistic"):
        yield "The three-way discriminator is a classifier: it needs the logistic loss, and no shaping."
    if config.three_way and config.network == "concave":
        yield "The three-way discriminator has three outputs, and the concave network has one."


def _uses_of_actions(config: ImitationConfig) -> Iterator[str]:
    if config.method == "maxent" and config.offline:
        yield "exact maxent"
    if config.method == "bc" or config.cloning.steps or config.cloning.weight:
        yield "cloning"
    if config.discriminator.shaped:
        yield "AIRL's log pi(a|s)"
    if config.discriminator.inputs == "state-action":
        yield "a state-action discriminator"
