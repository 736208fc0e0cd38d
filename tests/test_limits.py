"""What cannot fit in memory is refused by an exception: no abort, no panic and no hang."""

import os
import signal
import sys
from pathlib import Path

import anndata
import numpy as np
import pytest
import scipy.sparse as sp

from rankfold import NMF, PCA, ConsensusNMF, CsrMatrix, select_rank
from suite import B, assert_same_fit, brief, each, every_estimator, every_solver, large

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")

GIB = 1 << 30


def address_space():
    return int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()


def cap(n_bytes):
    resource.setrlimit(resource.RLIMIT_AS, (n_bytes, resource.getrlimit(resource.RLIMIT_AS)[1]))


def cap_at_two_gigabytes():
    # On a machine of many cores, NumPy's BLAS alone may have reserved that much.
    cap(max(2 * GIB, address_space() + GIB))


def nearly_empty(rows, columns, form="csr"):
    entries = ([0, 1, rows - 1], [0, 1, columns - 1])
    return sp.coo_array(([1.0, 2.0, 3.0], entries), shape=(rows, columns)).asformat(form)


def refuse_huge_fits(make):
    cap_at_two_gigabytes()
    model = make().fit(B)
    requests = [
        (4, nearly_empty(9, 10**10)),
        (4, nearly_empty(9, 2**32 - 1)),
        (4, nearly_empty(9, 10**8)),
        (4, nearly_empty(10**10, 9, "csc")),
        (4, nearly_empty(10**9, 9, "csc")),
        (4, nearly_empty(10**9, 10**9, "coo")),
        (4, np.broadcast_to(1.0, (9, 10**10))),
        (4, np.broadcast_to(np.int8(1), (10**10, 9))),
        (10**9, B),
        (2**63 - 1, B),
        (10**5, nearly_empty(10**5, 10**5)),
        (1000, nearly_empty(2000, 10**6)),
    ]
    for k, X in requests:
        for call in (model.set_params(n_components=k).fit, make(k).fit_transform):
            with pytest.raises((ValueError, MemoryError)):
                call(X)
        if make.streams:
            with pytest.raises((ValueError, MemoryError)):
                make(k).partial_fit(X)
    assert_same_fit(model, make().fit(B))


@every_solver
def test_a_fit_that_cannot_fit_is_refused(make, in_child):
    in_child(refuse_huge_fits, make)


def refuse_huge_results(make):
    X = np.tile(B, (1, 2))
    model = brief(make, 30).fit(X)
    wide = brief(make, 2).fit(np.tile(B[:3], 400))
    cap_at_two_gigabytes()
    with pytest.raises(MemoryError):
        model.transform(nearly_empty(2 * 10**7, 50))
    with pytest.raises(MemoryError):
        wide.inverse_transform(np.ones((10**6, 2)))
    assert model.transform(X).shape == (60, 30)


@every_estimator
def test_a_result_that_cannot_fit_is_refused(make, in_child):
    in_child(refuse_huge_results, make)


def refuse_other_requests():
    cap_at_two_gigabytes()
    for call in [
        lambda: CsrMatrix(nearly_empty(10**9, 9, "csc")),
        lambda: CsrMatrix(nearly_empty(9, 10**9)).toarray(),
        lambda: ConsensusNMF(2, n_runs=10**12).fit(B),
        lambda: ConsensusNMF(2, consensus_matrix=True).fit(nearly_empty(10**6, 9)),
        lambda: NMF().fit(nearly_empty(9, 10**6)),
        lambda: PCA().fit(nearly_empty(10**5, 10**5)),
        lambda: PCA(2, svd_solver="randomized", n_oversamples=10**12).fit(B),
        lambda: PCA(2).fit(nearly_empty(9, 10**5)).get_covariance(),
        lambda: select_rank(B, [2, 10**9]),
    ]:
        with pytest.raises((ValueError, MemoryError)):
            call()


def test_other_requests_that_cannot_fit_are_refused(in_child):
    in_child(refuse_other_requests)


class Endless:
    """It has no last item, and each item is another."""

    def __len__(self):
        return 2

    def __getitem__(self, position):
        return Endless()


def refuse_what_numpy_would_index_for_ever():
    adata, loop = anndata.AnnData(B.copy()), []
    loop.append(loop)
    model = PCA(2).fit(B)
    cap_at_two_gigabytes()
    for X, words in [
        ([adata, adata], "got a list of AnnData. Join them with anndata.concat"),
        ([[1.0], (adata,)], "got a list of AnnData"),
        (anndata.experimental.AnnCollection([adata]), "got an AnnCollection. Join"),
        (Endless(), "got an Endless"),
        ([B[0], Endless()], "got a list of Endless"),
        (loop, "nested more deeply"),
        ([[0.0] * 10**6] * 10**6, "Cannot allocate"),
    ]:
        for call in [
            model.fit,
            model.transform,
            model.inverse_transform,
            NMF.from_components,
            lambda X: NMF(2).fit(B, sample_weight=X),
            lambda X: CsrMatrix((X, [0], [0, 1])),
        ]:
            with pytest.raises((ValueError, MemoryError), match=words):
                call(X)


def test_what_numpy_would_index_for_ever_is_refused_by_name(in_child):
    in_child(refuse_what_numpy_would_index_for_ever)


def outcomes_as_memory_runs_out(make, is_sparse, allowances):
    """How a fit ends when it may take only so many more bytes."""
    X, outcomes = large(is_sparse), {}
    # OpenBLAS ends the process if it cannot allocate its buffer, so it gets that now.
    np.ones((300, 300)) @ np.ones((300, 300))
    for allowance in allowances:
        if (child := os.fork()) == 0:
            signal.alarm(60)
            status = 1
            try:
                model = brief(make, n_threads=3)
                cap(address_space() + allowance)
                model.fit_transform(X)
                status = 0
            except MemoryError:
                status = 12
            finally:
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        outcomes[allowance] = {0: "result", 12: "MemoryError"}.get(status, f"exit code {status}")
    return outcomes


# Those left out only rename the parameters of another estimator.
@each(lambda subject: subject.name not in ("MiniBatchNMF", "IncrementalPCA"))
@pytest.mark.parametrize("is_sparse", [False, True])
def test_running_out_of_memory_at_any_point_is_a_memory_error(make, is_sparse, in_child):
    allowances = [megabytes << 20 for megabytes in (0, 2, 8, 17, 20, 25, 32, 48, 1000)]
    outcomes = in_child(outcomes_as_memory_runs_out, make, is_sparse, allowances)
    assert set(outcomes.values()) <= {"result", "MemoryError"}, outcomes
    assert outcomes[allowances[-1]] == "result"
