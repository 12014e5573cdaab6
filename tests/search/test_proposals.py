import pytest

from edgecc.search.choices import Kind
from edgecc.search.probe import Probe
from edgecc.search.proposals import Proposals
from tests.support.layers import residual_network
from tests.support.studies import study_of

STUDY = study_of(residual_network(blocks=1), 16)


@pytest.fixture
def asked(monkeypatch):
    """The techniques that are asked for their choices."""
    names = []
    monkeypatch.setattr(Proposals, "choices_of", lambda _, given: names.extend(given))
    return names


def test_opt_in_techniques_do_not_compete_by_default(asked):
    Proposals(STUDY, None).choices([Kind.FORM])
    assert "cp" in asked and not {"fire", "transfer", "tucker"} & set(asked)


def test_an_opt_in_technique_competes_when_it_is_named(asked):
    Proposals(STUDY, ["cp", "fire"]).choices([Kind.FORM])
    assert asked == ["cp", "fire"]


def test_a_saved_plan_can_use_an_opt_in_technique_without_naming_it():
    assert Proposals(STUDY, None).choices_of(["fire"])


@pytest.mark.parametrize("name", ["svd", "prune"])
def test_every_layer_of_a_deep_model_gets_choices_from_a_few_trials(name, monkeypatch):
    def proposed():
        return Proposals(study_of(residual_network(blocks=4), 16), None).choices_of([name])

    every, trials, damage = proposed(), [], Probe.damage
    monkeypatch.setattr("edgecc.search.trials.MOST_TRIALS", 2)
    monkeypatch.setattr(Probe, "damage", lambda *given, **named: trials.append(1) or damage(*given, **named))
    assert [(each.variable, each.setting) for each in proposed()] == [(each.variable, each.setting) for each in every]
    assert len(trials) == 2
