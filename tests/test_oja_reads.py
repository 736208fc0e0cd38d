"""Reads that build on earlier reads, and streams whose summaries are of different forms."""

import copy

import pytest
from numpy.testing import assert_allclose

from rankfold import PCA, OjaPCA
from rankfold._rankfold import Matrix, OjaRule
from spectra import signal
from suite import assert_same_bits


@pytest.mark.parametrize("width", [12, 400])
def test_reads_and_forks_on_the_way_change_no_bit(width):
    X = signal(3500, width)
    model = OjaPCA(3).partial_fit(X[:2900])
    for start in range(2900, 3500, 50):
        copy.copy(model).partial_fit(X[:100]).transform(X[:1])
        model.partial_fit(X[start : start + 50]).transform(X[:1])
    assert len(model._stream_.steps) == 4
    assert_same_bits(model.components_, OjaPCA(3).partial_fit(X).components_)
    exact = PCA(3).fit(X).explained_variance_
    assert_allclose(model.explained_variance_, exact, rtol=1e-9 if width == 12 else 1e-3)


def test_a_large_covariance_is_kept_only_if_a_sketch_would_be_as_large():
    def keeps_whole(columns, count):
        return OjaRule(columns, count, None, 1.0, 0).keeps_whole

    assert keeps_whole(2048, 200)
    assert not keeps_whole(7800, 200)
    assert keeps_whole(7800, 2000)


def test_a_whole_covariance_goes_on_and_merges_where_a_new_stream_has_a_sketch():
    X = signal(300, 400)
    rule, wider = (OjaRule(400, count, None, 1.0, 0) for count in (3, 100))

    def summary(rule, rows, earlier=None):
        return rule.absorb(earlier, Matrix.dense(rows), 1)

    whole = summary(rule, X[100:200], summary(wider, X[:100]))
    sketch = summary(rule, X[200:])
    assert (whole.is_whole, sketch.is_whole) == (True, False)
    for pair in [(whole, sketch), (sketch, whole)]:
        values = rule.spectrum(rule.merge(*pair, False, 1), 1).values
        assert_allclose(values, PCA(3).fit(X).singular_values_, rtol=1e-3)
