"""Constraints belong to a model without being part of its weights."""

import copy
import io
import itertools
import pickle
from math import inf

import pytest
import torch
import torchcrf
from torch._dynamo.testing import EagerAndRecordGraphs

import seqlabel_fast as sf

from ..conformance.problems import IGNORED, seeded

LABELS = ["O", "B-X", "I-X"]
# Left alone, these decode to I-X, O, I-X.
EMISSIONS = torch.tensor([[[0.0, 2, 3], [9, 0, 0], [0, 2, 3]]])
ONLY_UPWARD = sf.Constraints(torch.ones(3, 3).triu(), start=[1, 1, 0], end=[0, 1, 1])


def constrained():
    return sf.CRF.from_labels(LABELS, batch_first=True)


def assert_constrained(crf):
    assert crf.decode(EMISSIONS) == [[1, 0, 1]]
    assert crf.loss(EMISSIONS, torch.tensor([[2, 0, 2]])) == inf
    crf.loss(EMISSIONS, torch.tensor([[1, 0, 1]])).backward()
    assert crf.transitions.grad[0, 2] == 0 != crf.transitions.grad[0, 1]


def through_torch_save(crf, **options):
    file = io.BytesIO()
    torch.save(crf, file)
    file.seek(0)
    return torch.load(file, weights_only=False, **options)


def materialised(crf):
    crf.to_empty(device="cpu").reset_parameters()
    return crf


JOURNEYS = {
    "double": lambda crf: crf.double(),
    "half": lambda crf: crf.half(),
    "to": lambda crf: crf.to("cpu", torch.bfloat16),
    "type": lambda crf: crf.type(torch.float64),
    "through meta": lambda crf: materialised(crf.to("meta")),
    "deepcopy": copy.deepcopy,
    "pickle": lambda crf: pickle.loads(pickle.dumps(crf)),
    "torch.save": through_torch_save,
}


@pytest.mark.parametrize("journey", JOURNEYS)
def test_constraints_survive(journey):
    assert_constrained(JOURNEYS[journey](constrained()))


def test_constraints_survive_construction_on_the_meta_device():
    with torch.device("meta"):
        emptied, assigned = constrained(), constrained()
    assert emptied.transitions.is_meta
    assigned.load_state_dict(sf.CRF(3).state_dict(), assign=True)
    assert_constrained(materialised(emptied))
    assert_constrained(assigned)


@pytest.mark.parametrize("journey", [copy.copy, copy.deepcopy, through_torch_save])
def test_constraints_made_or_copied_in_inference_mode_can_train(journey):
    with torch.inference_mode():
        made = sf.Constraints.from_labels(LABELS)
        copied = journey(made)
    for constraints in (made, copied):
        assert_constrained(sf.CRF(3, batch_first=True, constraints=constraints))


def made_on_meta():
    with torch.device("meta"):
        return constrained()


def assigned_on_meta():
    crf = constrained()
    crf.load_state_dict(made_on_meta().state_dict(), assign=True)
    return crf


def constrained_afterwards():
    crf = sf.CRF(3, batch_first=True).to("meta")
    crf.constraints = sf.Constraints.from_labels(LABELS)
    return crf


ARRIVALS = {
    "moved": lambda: constrained().to("meta"),
    "made there": made_on_meta,
    "assigned": assigned_on_meta,
    "constrained afterwards": constrained_afterwards,
    "copied": lambda: copy.deepcopy(made_on_meta()),
    "loaded": lambda: through_torch_save(constrained(), map_location="meta"),
}


@pytest.mark.parametrize("arrival", ARRIVALS)
def test_a_compiled_step_never_copies_the_constraints_to_the_device(arrival):
    """The meta device stands for a GPU, where that copy would wait and spoil a CUDA graph."""
    torch.compiler.reset()
    recorder = EagerAndRecordGraphs()
    compiled = torch.compile(ARRIVALS[arrival]().log_partition, backend=recorder, fullgraph=True)
    compiled(EMISSIONS.to("meta"))
    [graph] = recorder.graphs
    assert "to" not in [node.target for node in graph.graph.nodes]


def test_constraints_survive_loading_onto_the_meta_device():
    assert_constrained(materialised(through_torch_save(constrained(), map_location="meta")))


@pytest.mark.parametrize("given", [[(0, 1), (1, 2)], torch.ones(3, 3)], ids=["pairs", "table"])
def test_anything_but_constraints_is_refused(given):
    crf = constrained()
    with pytest.raises(TypeError, match=r"seqlabel_fast\.Constraints"):
        sf.CRF(3, constraints=given)
    with pytest.raises(TypeError, match=r"seqlabel_fast\.Constraints"):
        sf.functional.crf_viterbi(EMISSIONS, crf.transitions, constraints=given)
    with pytest.raises(TypeError, match=r"seqlabel_fast\.Constraints"):
        crf.constraints = given
    assert_constrained(crf)


@pytest.mark.parametrize("given", [[(0, 1), (1, 2)], ONLY_UPWARD], ids=["pairs", "constraints"])
def test_constraints_in_the_place_of_batch_first_are_not_dropped_in_silence(given):
    with pytest.raises(TypeError, match="constraints by keyword"):
        sf.CRF(3, given)


def test_constraints_add_no_key_and_leave_the_parameters_finite():
    crf, theirs = constrained(), torchcrf.CRF(3)
    theirs.load_state_dict(crf.state_dict(), strict=True)
    crf.load_state_dict(theirs.state_dict(), strict=True)
    assert_constrained(crf)
    torch.optim.AdamW(crf.parameters(), weight_decay=0.1).step()
    assert all(parameter.isfinite().all() for parameter in crf.parameters())
    assert not list(crf.buffers())


def test_lists_and_tensors_of_any_dtype_give_the_same_flags():
    steps = [[True, False], [True, True]]
    for given in (steps, torch.tensor(steps), torch.tensor(steps).float()):
        constraints = sf.Constraints(given, end=[0, 1])
        assert constraints.transitions.dtype == torch.bool
        assert constraints.transitions.tolist() == steps
        assert (constraints.start.tolist(), constraints.end.tolist()) == ([1, 1], [0, 1])


def test_later_changes_to_the_given_tensor_have_no_effect():
    steps = torch.ones(2, 2, dtype=torch.bool)
    constraints = sf.Constraints(steps)
    steps.zero_()
    assert constraints.transitions.all()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("transitions", [torch.ones(2, 3)]),
        ("transitions", [torch.ones(2)]),
        ("transitions", [torch.tensor(True)]),
        ("transitions", [[[0, -inf], [0, 0]]]),
        ("start", [torch.ones(2, 2), [True]]),
        ("start", [torch.ones(3, 3), [0, 1, 2]]),
        ("end", [torch.ones(2, 2), None, torch.ones(2, 1)]),
    ],
)
def test_malformed_constraints_are_refused_by_name(name, arguments):
    with pytest.raises((TypeError, ValueError), match=name):
        sf.Constraints(*arguments)


def test_constraints_for_another_number_of_tags_are_refused():
    with pytest.raises(ValueError, match=r"constraints.*3.*4"):
        sf.CRF(4, constraints=ONLY_UPWARD)


def test_from_labels_needs_the_layout_and_names_what_fits_no_scheme():
    with pytest.raises(TypeError, match="batch_first"):
        sf.CRF.from_labels(LABELS)
    with pytest.raises(ValueError, match="BIOX"):
        sf.CRF.from_labels(LABELS, batch_first=True, scheme="BIOX")
    with pytest.raises(ValueError, match="E-X"):
        sf.CRF.from_labels([*LABELS, "E-X"], batch_first=True, scheme="BIO")


def test_the_scheme_decides_what_is_legal():
    paths = [
        sf.CRF.from_labels(LABELS, batch_first=True, scheme=scheme).decode(EMISSIONS)
        for scheme in ("BIO", "IOB1")
    ]
    assert paths == [[[1, 0, 1]], [[2, 0, 2]]]


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("decode_only", [True, False])
def test_violations_say_which_move_is_forbidden_and_where(batch_first, decode_only):
    tags = torch.tensor(
        [[0, 1, 1, 2], [9, 2, IGNORED, 1], [0, 0, 9, 9], [9, 9, 9, 9], [1, 0, 2, 0]]
    )
    mask = tags != 9
    crf = sf.CRF(3, batch_first, constraints=ONLY_UPWARD, decode_only=decode_only)
    found = crf.violations(tags, mask) if batch_first else crf.violations(tags.t(), mask.t())
    assert found == ONLY_UPWARD.violations(tags, mask)
    assert [(v.sequence, v.position, v.previous, v.tag) for v in found] == [
        (1, 1, None, 2),
        (1, 3, 2, 1),
        (2, 1, 0, None),
        (4, 1, 1, 0),
        (4, 3, 2, 0),
        (4, 3, 0, None),
    ]


def test_a_loss_is_infinite_exactly_where_there_are_violations():
    constraints = seeded(1, 1, 4, forbidden="constraints").constraints
    crf = sf.CRF(4, batch_first=True, constraints=constraints)
    tags = torch.tensor([*itertools.product([IGNORED, *range(4)], repeat=3)])
    losses = crf.loss(torch.zeros(*tags.shape, 4), tags, reduction="none")
    at_fault = {violation.sequence for violation in crf.violations(tags)}
    assert at_fault == set((losses == inf).nonzero().flatten().tolist())
    assert 0 < len(at_fault) < len(tags)


@pytest.mark.parametrize("shape", [(0, 3), (2, 0)], ids=str)
def test_no_tokens_and_no_constraints_have_no_violations(shape):
    assert ONLY_UPWARD.violations(torch.zeros(shape, dtype=torch.int64)) == []
    assert sf.CRF(3).violations(torch.tensor([[2], [0]])) == []


def test_violations_refuse_bad_tags_and_shapes():
    with pytest.raises(IndexError, match="3"):
        ONLY_UPWARD.violations(torch.tensor([[0, 3]]))
    with pytest.raises(ValueError, match="tags"):
        ONLY_UPWARD.violations(torch.tensor([0, 1]))
    with pytest.raises(ValueError, match="mask"):
        ONLY_UPWARD.violations(torch.tensor([[0, 1]]), torch.ones(2, 1))
    with pytest.raises(ValueError, match="tags"):
        sf.CRF(3, constraints=ONLY_UPWARD).violations(torch.tensor([0, 1]))
    with pytest.raises((TypeError, ValueError), match="tags"):
        ONLY_UPWARD.violations(torch.tensor([[0.5, 1.5]]))


@pytest.mark.parametrize(
    ("labels", "scheme", "unusable", "lacking"),
    [
        ("O B-LOC I-LOC I-PER", None, "I-PER", "B-PER"),
        ("O I-LOC B_PER", "IOB1", "B_PER", "I_PER"),
        ("O S-LOC B-PER I-PER S-PER", "BIOES", "B-PER I-PER", "E-PER"),
        ("O U-LOC L-PER", None, "L-PER", "B-PER"),
        ("O S-LOC I-LOC", None, "I-LOC", "B-LOC"),
    ],
)
def test_a_label_that_no_legal_path_can_hold_is_refused_with_its_cure(
    labels, scheme, unusable, lacking
):
    with pytest.raises(sf.schemes.LabelError, match=f"Add '{lacking}' to the labels") as caught:
        sf.CRF.from_labels(labels.split(), batch_first=True, scheme=scheme)
    assert caught.value.labels == tuple(unusable.split())
    labels = [*labels.split(), lacking]
    crf = sf.CRF.from_labels(labels, batch_first=True, scheme=scheme)
    assert (crf.marginals(torch.zeros(1, 3, len(labels))).amax(1) > 1e-3).all()


def test_a_stored_model_keeps_the_moves_of_such_labels():
    labels = sf.schemes.LabelSet.resolve(["O", "B-X", "I-X", "I-Y"])
    assert labels.moves().start == [True, True, False, False]
