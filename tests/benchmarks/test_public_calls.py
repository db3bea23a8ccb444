"""Every public call has a row in the usual run, so that one that is slow shows by itself."""

import inspect
import sys
from pathlib import Path

import pytest

import seqlabel_fast as sf
from benchmarks.case import Contender

from ..release.surface import public_modules
from .runs import cases

PACKAGE = str(Path(sf.__file__).parent)
# Their time does not grow with the input. Constructors, which are `classmethod`s, are left out too.
SETTING_UP = {
    *("available_backends", "backend", "use_backend", "set_check_tags", "swap_modules"),
    *("allowed_moves", "parameter_groups", "CRF.reset_parameters", "Segmenter.to_json"),
    *("Scores.report", "Scores.to_dict", "CRFForTokenClassification.save_pretrained"),
    *("CRFForTokenClassification.add_adapter", "CRFForTokenClassification.load_adapter"),
    "Tagger.save",
    "main",  # the commands, which make these calls
}


def calls_of(module):
    """Each function and method, by its code."""
    for name in module.__all__:
        value = getattr(module, name)
        members = vars(value).items() if inspect.isclass(value) else [(name, value)]
        for key, member in members:
            if inspect.isfunction(member) and (key == "__call__" or not key.startswith("_")):
                member = inspect.unwrap(member)
                yield member.__code__, member.__qualname__


def without_a_row(modules, *suites):
    """A call that is made only by another of the package's has none."""
    entered = set()

    def note(frame, event, _):
        if event == "call" and not frame.f_back.f_code.co_filename.startswith(PACKAGE):
            entered.add(frame.f_code)

    for case in cases("--quick", "--suite", *suites):
        built = [build() for build in case.contenders.values()]
        for call in (each.call for each in built if isinstance(each, Contender)):
            sys.setprofile(note)
            try:
                call()
            finally:
                sys.setprofile(None)
    public = dict(call for module in modules for call in calls_of(module))
    return {name for code, name in public.items() if code not in entered} - SETTING_UP


def test_every_call_on_scores_has_a_row():
    missing = without_a_row([sf, sf.functional], "queries", "calls-kernels", "calls-recurrent")
    assert missing == {"CRF.violations", "Constraints.violations"}  # which take tags


@pytest.mark.slow
def test_every_public_call_has_a_row():
    assert without_a_row(public_modules(), "queries", "calls") == set()
