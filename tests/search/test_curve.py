import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecc.search.curve import DropCurve


@given(st.floats(0.5, 1.2), st.floats(0.3, 3.0))
def test_a_power_law_is_recovered_between_two_points(exponent, wanted):
    curve = DropCurve()
    for drop in (0.1, 9.0):
        curve.add(0.01 * drop ** (1 / exponent), drop)
    damage = curve.damage_for(wanted)
    assert damage == pytest.approx(0.01 * wanted ** (1 / exponent))
    assert curve.drop_at(damage) == pytest.approx(wanted)


def test_a_floor_of_zero_allows_no_damage():
    curve = DropCurve()
    curve.add(0.01, -0.2)
    assert curve.damage_for(0) == 0
