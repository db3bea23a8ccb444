"""Later releases may add to the public surface, and take from it only by the changelog."""

import pytest

from seqlabel_fast import __version__

from .surface import (
    ROOT,
    code_in,
    current,
    describe_call,
    gone,
    in_the_manual,
    listed,
    public_modules,
    shown,
    unexplained,
)


def test_every_public_module_declares_its_names():
    assert [module for module in public_modules() if not hasattr(module, "__all__")] == []


def test_the_listing_is_what_the_manual_shows():
    promised = in_the_manual(current())
    assert gone(listed(), promised) == [], "name these in CHANGELOG.md, then run `make surface`"
    assert sorted(promised - listed()) == [], "run `make surface`"


def test_the_changelog_begins_with_this_release():
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert changelog.split("\n## ")[1].startswith(f"{__version__}\n")


LINES = {
    "seqlabel_fast.CRF.decode(emissions)",
    "seqlabel_fast.CRF.decode argument 1: mask=None",
    "seqlabel train takes --batch-size VALUE",
    "seqlabel_fast::crf_loss(Tensor emissions) -> Tensor",
}


def test_only_names_in_the_manuals_code_are_promised():
    others = {
        "seqlabel_fast.CRF.decode keyword: secret=1",
        "seqlabel_fast.CRF.secret()",
        "seqlabel_fast.crf.CRF.decode(emissions)",
        "seqlabel train takes --secret",
    }
    page = "No secret: `CRF` has `--batch-size`.\n```python\ncrf.decode(x, mask=m)\n```\n"
    assert shown(LINES | others, code_in(page)) == LINES


def test_a_line_goes_only_if_the_newest_release_names_it_and_an_operator_never():
    changelog = "# Changes\n## 2\n- `mask`, `--batch-size`, `crf_loss`\n## 1\n- `decode`\n"
    assert LINES - unexplained(LINES, changelog) == {
        "seqlabel_fast.CRF.decode argument 1: mask=None",
        "seqlabel train takes --batch-size VALUE",
    }


@pytest.mark.parametrize(
    ("later", "is_compatible"),
    [
        (lambda a, b=1, d=3, *, c=2: 0, True),
        (lambda a, b=1, *, d=3, c=2: 0, True),
        (lambda a=None, b=1, *, c=2: 0, True),
        (lambda z=None, b=1, *, c=2, a=None: 0, False),
        (lambda a, d=3, b=1, *, c=2: 0, False),
        (lambda a, b=1, *, c=2, d: 0, False),
        (lambda a, b=0, *, c=2: 0, False),
        (lambda a, *, b=1, c=2: 0, False),
        (lambda a, /, b=1, *, c=2: 0, False),
        (lambda z, b=1, *, c=2: 0, False),
        (lambda a, b=1: 0, False),
    ],
)
def test_a_change_loses_a_line_just_when_it_can_break_a_caller(later, is_compatible):
    first = set(describe_call("f", lambda a, b=1, *, c=2: 0))
    assert (not gone(first, set(describe_call("f", later)))) == is_compatible
