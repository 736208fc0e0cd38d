"""`fit` takes an iterator of batches as one pass of a stream."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from rankfold import OjaPCA, OnlineNMF
from suite import B, assert_same_fit, every_stream, ignore_convergence, planted

#: More rows than a block of either estimator holds.
X = planted(2100, 12)


@every_stream
def test_an_iterator_loses_no_row(make):
    parts = [X[:0], X[:1], X[1:2060].tolist(), sp.csr_array(X[:0]), X[2060:]]
    assert_same_fit(make().fit(iter(parts)), make().partial_fit(X))


@every_stream
def test_an_iterator_starts_afresh(make):
    model = make().partial_fit(B).fit(iter([X[:10], X[10:]]))
    assert_same_fit(model, make().partial_fit(X))


@every_stream
@ignore_convergence
def test_a_list_of_rows_is_a_matrix(make):
    assert_same_fit(make().fit(list(B)), make().fit(B))


@every_stream
def test_an_iterator_of_frames_is_matched_by_name(make):
    frame = pd.DataFrame(B).add_prefix("gene")
    model = make().fit(iter([frame[:20], frame[20:].iloc[:, ::-1]]))
    assert list(model.feature_names_in_) == list(frame)
    del model.feature_names_in_
    assert_same_fit(model, make().partial_fit(B))


@every_stream
@ignore_convergence
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_an_iterator_that_fails_leaves_the_model_as_it_was(make, method):
    def broken():
        yield X
        raise OSError("the disk is gone")

    model, twin = (getattr(make(), method)(X[:60]) for _ in range(2))
    with pytest.raises(OSError, match="the disk is gone"):
        model.fit(broken())
    with pytest.raises(ValueError, match=r"(?s)NaN at row 0.*batch 1 of the iterator"):
        model.fit(iter([X, X * np.nan]))
    with pytest.raises(ValueError, match="gave no rows"):
        model.fit(iter([]))
    assert_same_fit(model, twin)


@pytest.mark.parametrize(
    ("estimator", "error", "words"),
    [(OjaPCA, ValueError, "iterator"), (OnlineNMF, TypeError, "needs the rows twice")],
)
def test_fit_transform_refuses_an_iterator_without_using_it(estimator, error, words):
    batches = iter([X])
    with pytest.raises(error, match=words):
        estimator(3).fit_transform(batches)
    assert next(batches) is X
