import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from evalkit.stats.agreement import cohens_kappa, corrected_mean
from evalkit.stats.intervals import Units, bounded_interval, exact_interval
from evalkit.stats.significance import benjamini_hochberg, detectable_change, holm, p_passes_less, rows_to_clear


def by_drawing(values, scale, clusters=None):
    """The bounded-mean interval by its definition: flat Dirichlet weights, and a phantom at each end in turn."""
    groups = pd.Series(values, dtype=float).groupby(np.arange(len(values)) if clusters is None else np.array(clusters))
    totals, sizes = groups.sum().to_numpy(), groups.size().to_numpy()
    weights = np.random.default_rng(0).exponential(size=(100_000, len(totals) + 1))
    means = [weights @ [*totals, end * sizes.max()] / (weights @ [*sizes, sizes.max()]) for end in scale]
    return np.quantile(means[0], 0.025), np.quantile(means[1], 0.975)


@pytest.mark.parametrize(
    ("passed", "total", "limits"), [(13, 16, (0.5435, 0.9595)), (10, 10, (0.6915, 1)), (0, 10, (0, 0.3085))]
)
def test_pass_rates_get_clopper_pearson_limits(passed, total, limits):
    values = [1] * passed + [0] * (total - passed)
    assert exact_interval(passed, total) == pytest.approx(limits, abs=5e-5)
    assert bounded_interval(values, values, (0, 1)) == pytest.approx(limits, abs=5e-5)


def test_twenty_fives_do_not_prove_a_mean_of_five():
    assert bounded_interval([5] * 20, [5] * 20, (1, 5)) == pytest.approx((4.33, 5), abs=0.005)


@pytest.mark.parametrize("seed", range(12))
def test_the_formula_matches_the_definition(seed):
    random = np.random.default_rng(seed)
    size = [2, 5, 20, 60][seed % 4]
    values = [
        random.uniform(1, 5, size),
        random.choice([1, 4, 5], size, p=[0.05, 0.1, 0.85]),
        random.integers(1, 6, size),
    ][seed % 3]
    clusters = random.integers(0, size // 2, size) if seed >= 6 else None
    assert bounded_interval(values, values, (1, 5), clusters) == pytest.approx(
        by_drawing(values, (1, 5), clusters), abs=0.02
    )


@given(st.lists(st.floats(1, 5), min_size=1, max_size=40), st.sampled_from([0.5, 0.95, 0.999]))
def test_limits_stay_on_the_scale_and_around_the_mean(values, confidence):
    low, high = bounded_interval(values, values, (1, 5), confidence=confidence)
    assert 1 <= low <= np.mean(values) + 1e-9 and np.mean(values) - 1e-9 <= high <= 5


@given(st.integers(1, 60), st.integers(0, 60))
def test_the_paired_p_value_is_exact_mcnemar(gained, lost):
    changes = Units.of([1] * gained + [-1] * lost + [0] * 9)
    assert changes.p_above_zero() == pytest.approx(stats.binomtest(gained, gained + lost, alternative="greater").pvalue)


def test_corrections_for_many_claims():
    p_values = [0.01, 0.04, 0.03, 0.005]
    assert holm(p_values) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert benjamini_hochberg(p_values) == pytest.approx([0.02, 0.04, 0.04, 0.02])


def test_the_smallest_detectable_change():
    variance_of_a_ninth = Units.of([1, -1] + [0] * 16)
    assert detectable_change(variance_of_a_ninth.times(969 / 18)) == pytest.approx(0.03, abs=1e-5)
    assert detectable_change(Units.of([1, -1] * 25 + [0] * 450)) == pytest.approx(0.040, abs=5e-4)
    assert detectable_change(Units.of([0] * 50)) > 0.1


def test_rows_that_perfect_and_identical_runs_need():
    assert [rows_to_clear(Units.of([1]), 0, bar) for bar in (0.8, 0.9, 0.95, 0.99, 1)] == [17, 36, 72, 368, None]
    assert [rows_to_clear(Units.of([0]), -1, -margin) for margin in (0.05, 0.02)] == [72, 183]


def test_kappa():
    assert cohens_kappa(pd.DataFrame([[20, 5], [10, 15]])) == pytest.approx(0.4)
    assert np.isnan(cohens_kappa(pd.DataFrame([[9, 0], [0, 0]])))


def test_the_corrected_rate_weights_each_verdict_by_its_share():
    value, low, high = corrected_mean(
        np.repeat([1, 0], [400, 100]), np.repeat([1, 0, np.nan, 1, 0, np.nan], [30, 10, 360, 1, 9, 90]), (0, 1)
    )
    assert value == pytest.approx(0.8 * 0.75 + 0.2 * 0.1)
    variance = 0.8**2 * 0.75 * 0.25 / 40 + 0.2**2 * 0.1 * 0.9 / 10 + 0.8 * 0.2 * 0.65**2 / 500  # by the usual formula
    assert (low, high) == pytest.approx((value - 1.96 * variance**0.5, value + 1.96 * variance**0.5), abs=0.01)


def test_a_verdict_with_no_labels_could_be_anything():
    _, low, high = corrected_mean(np.repeat([1, 0], 250), np.repeat([1, np.nan], [50, 450]), (0, 1))
    assert low <= 0.5 and high == 1


@pytest.mark.parametrize("clusters", [None, [at // 4 for at in range(100)]])
@pytest.mark.parametrize(("lost", "gained"), [(0, 0), (2, 0), (5, 5), (20, 25), (0, 40)])
def test_the_rows_to_clear_are_the_fewest_that_do(lost, gained, clusters):
    units = Units.of([-1] * lost + [0] * (100 - lost - gained) + [1] * gained, clusters)

    def clears(rows):
        larger = units.times(rows / 100)
        return larger.lower_limit(-1) - 0.8416212 * larger.standard_error > -0.05

    needed = rows_to_clear(units, -1, -0.05)
    assert clears(needed) and not clears(needed - 1)


@pytest.mark.parametrize("counts", [(0, 0, 0, 0), (0, 5, 9, 0), (3, 0, 0, 4), (2, 7, 8, 2), (400, 130, 70_000, 20_000)])
def test_fishers_test_is_scipys(counts):
    table = np.reshape(counts, (2, 2))
    assert p_passes_less(table) == pytest.approx(stats.fisher_exact(table, alternative="less").pvalue, rel=1e-8)
