"""The terms that a run's methods add to its loss."""

from training.config.sections import Methods
from training.losses._terms import Term
from training.methods._critic import FeatureCritic
from training.methods._fitting import Fitting


def terms_of(methods: Methods) -> list[Term]:
    """The fitting comes first, since it decides in each step whether the generator has any other loss."""
    wanted = [
        ("anchor", Fitting, methods.fit_first or methods.anchor),
        ("features", FeatureCritic, methods.critic != "none"),
    ]
    owners = {name: kind() for name, kind, is_wanted in wanted if is_wanted}
    return [Term(name, 1, owner, owner.compute, is_stock=True) for name, owner in owners.items()]
