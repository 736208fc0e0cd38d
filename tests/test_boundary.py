"""The core's solvers describe their passes, and leave the computing to an executor."""

import re
from pathlib import Path

import pytest

CORE = Path(__file__).parents[1] / "src"
EXECUTOR = re.compile(r"\b(kernels|simd|cpu|gpu|cpu_block|pulp|rayon)\b")


@pytest.mark.parametrize("solver", ["nmf", "svd", "oja", "passes"])
def test_solvers_name_no_kernel_and_no_executor(solver):
    files = sorted((CORE / solver).rglob("*.rs"))
    assert files
    trespasses = [
        f"{path.relative_to(CORE)}: {line.strip()}"
        for path in files
        for line in path.read_text("utf-8").splitlines()
        if EXECUTOR.search(line.partition("//")[0])
    ]
    assert not trespasses
