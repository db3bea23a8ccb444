"""The code in the README, the docs and the docstrings runs as it is printed."""

import doctest
import importlib.util
from pathlib import Path

import pytest
import torch
from markdown_it import MarkdownIt

from ..integration.processes import run_python
from .surface import PAGES, module_names


def script_of(page):
    """The page's `python` blocks, each on the line that it has there. `py` blocks stay out."""
    lines = []
    for token in MarkdownIt().parse(page):
        if token.type == "fence" and token.info.split()[:1] == ["python"]:
            lines += [""] * (token.map[0] + 1 - len(lines)) + token.content.splitlines()
    return "\n".join(lines)


SCRIPTS = {
    path.name: script for path in PAGES if (script := script_of(path.read_text(encoding="utf-8")))
}


def test_blocks_keep_their_lines_even_inside_a_list():
    page = "```python\na = 1\n```\n```py\nno\n```\n- item\n  ```python\n  b = a\n  ```\n"
    assert script_of(page) == "\na = 1" + "\n" * 7 + "b = a"


@pytest.mark.slow
@pytest.mark.parametrize("page", SCRIPTS)
def test_the_code_on_a_page_runs(page, tmp_path, tmp_path_factory):
    # In a file, since TorchScript and tracebacks read the source.
    script = tmp_path_factory.mktemp("page") / f"{page}.py"
    script.write_text(SCRIPTS[page], encoding="utf-8")
    finished = run_python(
        f"import runpy; runpy.run_path({str(script)!r}, None, '__main__')", tmp_path
    )
    assert finished.returncode == 0, finished.stderr


def has_examples(name):
    return ">>>" in Path(importlib.util.find_spec(name).origin).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", [name for name in module_names() if has_examples(name)])
def test_the_examples_in_docstrings_give_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    results = doctest.testmod(importlib.import_module(name), extraglobs={"torch": torch})
    assert results.failed == 0
