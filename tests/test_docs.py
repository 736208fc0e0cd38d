"""Every example in the docstrings, the README and the manual runs."""

import doctest
import importlib
import inspect
import pkgutil
import re
import runpy
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import sklearn

import rankfold
import rankfold.plot

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    """Keep an example's files, figures and settings from the checkout and from other tests."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: None)
    with np.printoptions(), sklearn.config_context():
        yield
    plt.close("all")


def docstring_examples():
    found = pkgutil.walk_packages(rankfold.__path__, "rankfold.")
    modules = [importlib.import_module(module.name) for module in found]
    finder = doctest.DocTestFinder()
    tests = [test for module in modules for test in finder.find(module)]
    # The public names give the package as their module, and their methods do not.
    for public in filter(callable, map(vars(rankfold).get, rankfold.__all__)):
        tests += finder.find(public, module=False, globs={})
    return [test for test in tests if test.examples]


def python_blocks(text):
    """The code of each block that is to run, moved down to its own line for the tracebacks."""
    for fence in FENCE.finditer(text):
        language, *marks = fence[2].split() or [""]
        if language in ("python", "py", "pycon") and marks != ["notest"]:
            yield "\n" * text.count("\n", 0, fence.start(3)) + textwrap.dedent(fence[3])


def run_doctest(test):
    report = []
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    if runner.run(test, out=report.append, clear_globs=False).failed:
        pytest.fail("".join(report), pytrace=False)


def run_page(text, name):
    """Run the blocks in order, as one script. A block of prompts has its output checked too."""
    names = {"__name__": "__main__"}
    for code in python_blocks(text):
        if code.lstrip().startswith(">>>"):
            test = doctest.DocTestParser().get_doctest(code, names, name, name, 0)
            test.globs = names
            run_doctest(test)
        else:
            exec(compile(code, name, "exec"), names)
    return names


@pytest.mark.parametrize("example", docstring_examples(), ids=lambda example: example.name)
def test_a_docstring_example_gives_its_output(example):
    run_doctest(example)


@pytest.mark.parametrize(
    "module", [rankfold, rankfold.plot, rankfold.tl], ids=lambda module: module.__name__
)
def test_every_public_class_and_function_has_an_example(module):
    public = (getattr(module, name) for name in module.__all__)
    missing = [item for item in public if callable(item) and ">>>" not in inspect.getdoc(item)]
    assert missing == []


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(python_blocks(page.read_text(encoding="utf-8")))],
    ids=lambda page: page.name,
)
def test_the_examples_of_a_page_run(page):
    run_page(page.read_text(encoding="utf-8"), str(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_rows_of_each_table_are_equally_long(page):
    """Sphinx takes a table whose header is longer than its rule for a paragraph."""
    for table in re.findall(r"(?:^\|.*\n)+", page.read_text(encoding="utf-8"), re.MULTILINE):
        assert len({row.replace(r"\|", "").count("|") for row in table.splitlines()}) == 1, table


def test_the_reference_lists_every_public_name():
    text = (ROOT / "docs" / "reference.rst").read_text(encoding="utf-8")
    listed = re.findall(r"^   (\w+)$", text, re.MULTILINE)
    assert {*listed, "__version__"} == set(rankfold.__all__)


def test_a_page_runs_its_python_and_nothing_else():
    page = textwrap.dedent("""
        ```python
        steps = [1]
        ```
        ```sh
        make test
        ```
        ```python notest
        steps.append(2)
        ```
        - In a list:
          ```python
          >>> steps.append(3); steps
          [1, 3]
          ```
    """)
    assert run_page(page, "page")["steps"] == [1, 3]
    with pytest.raises(pytest.fail.Exception, match="line 13"):
        run_page(page.replace("[1, 3]", "[1]"), "page")


def test_the_quickstart_is_at_least_as_good_as_its_peer(capsys):
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"), run_name="__main__")
    rows = [line for line in capsys.readouterr().out.splitlines() if line.endswith(" ms")]
    nmf, peer_nmf, oja, peer_pca = (float(re.search(r"\d+\.\d+", row)[0]) for row in rows)
    # NMF has many local minima, a percent or so apart on these digits.
    assert nmf <= 1.02 * peer_nmf
    assert oja >= peer_pca


def test_the_demo_finds_the_programs_of_two_batches(capsys):
    runpy.run_path(str(ROOT / "examples" / "two_batches.py"), run_name="__main__")
    rows = [re.findall(r"-?\d\.\d\d", line) for line in capsys.readouterr().out.splitlines()]
    ours, peer = (min(map(float, row)) for row in rows if row)
    assert ours > 0.95
    assert peer < 0.7
    assert plt.imread("two-batches.png").std() > 0
