"""Copies that people have edited. What is in doubt stays, and the swap says so."""

import copy
import sys
import types

import pytest
import torch
import torchcrf
from torch import nn
from torch.nn.utils import parametrizations

import seqlabel_fast as sf

from . import stand_ins
from .crfs import LONG, NUM_TAGS, assert_same, batch, loops, pair

SOURCE = """
SCALE = 1.0

def squash(values):
    return values.tanh()

class Edited(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.transitions = nn.Parameter(torch.randn(count, count))
        self.start_transitions = nn.Parameter(torch.randn(count))
        self.end_transitions = nn.Parameter(torch.randn(count))
        self.bias = nn.Parameter(torch.zeros(count))
        self.temperature, self.history, self.max = 1.0, [], 1
        self.doubles, self.topk = False, 1

    def _compute_normalizer(self, emissions, mask):
        matrix = self.transitions
        {edit}
        scores = self.start_transitions + emissions[0]
        for rows, counts in zip(emissions[1:], mask[1:]):
            after = (scores.unsqueeze(2) + matrix).logsumexp(1) + rows
            scores = after.where(counts.unsqueeze(1), scores)
        return (scores + self.end_transitions).logsumexp(1)
"""
EDITS = {
    "emissions = emissions / self.temperature": "it uses self.temperature",
    "emissions = emissions + self.bias": "it uses self.bias",
    "emissions = emissions * self.max": "it uses self.max",
    "emissions = emissions * self.topk": "it uses self.topk",
    "emissions = emissions * SCALE": "it uses SCALE",
    "emissions = emissions.clamp(-30, 30)": "it uses clamp",
    "emissions = squash(emissions)": "it uses tanh",
    "if len(emissions) > 50: matrix = matrix * 0": "it uses the constant 50",
    "if len(emissions) > 5000: matrix = matrix * 0": "it uses the constant 5000",
    "if self.training: matrix = matrix * 1": "it uses self.training",
    "self.last_mask = mask": "it passes self on, or sets an attribute of it",
    "self.history.append(mask)": "it uses self.history",
    "global SCALE; SCALE = 2": "it sets SCALE",
    "print(mask)": "it uses print",
    "matrix = matrix + 0 * torch.rand_like(matrix)": "it uses rand_like",
    # These use no foreign name or constant, so it takes a probe to see them.
    "emissions = emissions + list(self.parameters())[-1]": "its results are not",
    "matrix = matrix * 2": "its results are not",
    "matrix = matrix.detach()": "it differs from its family on gradients",
    "matrix.data[0] = -10000": "it changes its parameters",
    "matrix = matrix.max(torch.tensor(-10000.0))": "it differs .* on very low parameters",
    "if len(emissions) > 3 * len(matrix): matrix = matrix * 0": "it differs .* on long input",
    "if mask.all(): matrix = matrix * 0": "it differs from its family on a full batch",
}


def edited(edit, source=SOURCE, count=NUM_TAGS):
    scope = {"torch": torch, "nn": nn, "torchcrf": torchcrf, "stand_ins": stand_ins}
    exec(source.format(edit=edit), scope)
    return scope["Edited"](count)


def test_the_copy_is_swapped_before_any_edit(capsys):
    sf.swap_modules(edited("pass"), verbose=True)
    assert capsys.readouterr().out == "the model (Edited): replaced _compute_normalizer\n"


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_method_is_left(edit):
    crf = edited(edit)
    kind, before = type(crf), copy.deepcopy(crf.state_dict())
    with pytest.warns(UserWarning, match=f"left _compute_normalizer, since {EDITS[edit]}"):
        sf.swap_modules(crf)
    assert type(crf) is kind
    assert crf.history == []
    torch.testing.assert_close(crf.state_dict(), before, rtol=0, atol=0)


class MeanByDefault(torchcrf.CRF):
    def forward(self, emissions, tags, mask=None, reduction="mean"):
        return super().forward(emissions, tags, mask, reduction)


def test_an_edited_copy_named_torchcrf_keeps_its_default(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchcrf", types.SimpleNamespace(CRF=MeanByDefault))
    crf, given = MeanByDefault(NUM_TAGS, True), batch(*LONG)
    expected = crf(*given)
    assert_same(sf.swap_modules(crf)(*given), expected)
    assert not loops(crf, *given)


class ForgetsTheEnd(torchcrf.CRF):
    def _viterbi_decode(self, emissions, mask):
        return emissions.argmax(2).t().tolist()


def test_a_decoder_keeps_its_own_bug_while_the_loss_gains(capsys):
    model = nn.ModuleDict({"crf": ForgetsTheEnd(NUM_TAGS, True), "gru": nn.GRU(2, 2)})
    model["own"] = type("Own", (nn.LSTM,), {})(2, 2)
    sf.swap_modules(model, verbose=True)
    assert capsys.readouterr().out.splitlines() == [
        "crf (ForgetsTheEnd): replaced _compute_normalizer, _compute_score, forward",
        "crf (ForgetsTheEnd): left _viterbi_decode, since its results are not those of its family",
        "gru (GRU): replaced",
        "own (Own): left, since it is a subclass. Derive it from seqlabel_fast's class instead",
    ]
    emissions, tags, mask = batch(*LONG)
    assert model["crf"].decode(emissions, mask) == emissions.argmax(2).tolist()
    assert not loops(model["crf"], emissions, tags, mask)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("tutorial", lambda model: model.tag_to_ix.update({"<START>": 3})),
        ("AllenNLP", lambda model: setattr(model, "include_start_end_transitions", False)),
        ("AllenNLP", lambda model: setattr(model, "_joint_likelihood", lambda *_: 0)),
        ("time-first", lambda model: setattr(model.crf, "batch_first", True)),
    ],
)
def test_a_change_after_the_swap_takes_effect(name, change):
    models = pair(name)
    for model in models:
        change(model)
    assert_same(*[model.loss(*batch()) for model in models])


def test_a_wrong_call_raises_python_s_own_error():
    crf, given = pair("pytorch-crf")[1].crf, batch()
    for arguments, keywords in [(given[:1], {}), (given, {"mask": None}), (given, {"reduce": 1})]:
        with pytest.raises(TypeError, match=r"forward\(\)"):
            crf(*arguments, **keywords)
    with pytest.raises(ValueError, match="invalid reduction"):
        crf(*given, reduction=["sum"])


def test_a_crf_of_no_known_family_is_named_in_a_warning():
    model = nn.Sequential(nn.Linear(3, 3), sf.CRF(3), type("MyCrf", (nn.Module,), {})())
    model[2].scores = nn.Parameter(torch.zeros(3, 3))
    with pytest.warns(UserWarning, match=r"in 2 \(MyCrf\): left it, since it is of no fam") as seen:
        sf.swap_modules(model)
    assert [each.filename for each in seen] == [__file__]


def test_a_copy_with_parameters_of_other_shapes_is_left():
    crf = edited("pass")
    crf.start_transitions = nn.Parameter(torch.zeros(1, NUM_TAGS))
    with pytest.warns(UserWarning, match="its results are not those of its family"):
        sf.swap_modules(crf)


def test_a_parametrised_crf_is_left():
    crf = parametrizations.spectral_norm(torchcrf.CRF(3), "transitions")
    with pytest.warns(UserWarning, match="since it is parametrised"):
        sf.swap_modules(crf)


def test_a_model_with_nothing_to_replace_says_so(capsys):
    sf.swap_modules(nn.Linear(2, 2), verbose=True)
    assert capsys.readouterr().out.startswith("found no CRF")


GOLD_SOURCE = """
class Edited(Edited):
    tag2idx = dict(O=9, X=40)

    def _compute_score(self, emissions, tags, mask=None):
        matrix, start = self.transitions.clone(), self.start_transitions.clone()
        end, default = self.end_transitions.clone(), torch.ones_like(tags).bool()
        {edit}
        mask = default if mask is None else mask
        steps = emissions.gather(2, tags.unsqueeze(2) % len(matrix)).squeeze(2)
        total = start[tags[0]] + steps[0]
        total = total + ((steps[1:] + matrix[tags[:-1], tags[1:]]) * mask[1:]).sum(0)
        return total + end[tags.gather(0, mask.long().sum(0, True) - 1)[0]]
"""


@pytest.mark.filterwarnings("ignore:swap_modules")
@pytest.mark.parametrize("can_look", [True, False])
@pytest.mark.parametrize(
    "edit",
    [
        "pass",
        "matrix[0, 2] = -10000",
        "matrix[self.tag2idx['O'], self.tag2idx['X']] = -10000",
        "start[2] = -10000",
        "end[0] = 0",
        "default = tags != 2",
        "default = tags >= 0",
        "default = emissions.sum(2) != 0",
        "tags = tags.masked_fill(tags < 0, 0)",
    ],
)
def test_an_edit_that_only_some_tags_show_keeps_its_effect(edit, can_look, monkeypatch):
    theirs = edited(edit, SOURCE.format(edit="pass") + GOLD_SOURCE, 73)
    ours = sf.swap_modules(copy.deepcopy(theirs))
    assert edit != "pass" or ours._swap_outcome["_compute_score"] is None
    monkeypatch.setattr("seqlabel_fast._swap.forms.can_look", lambda _: can_look)
    emissions = torch.randn(5, 1, 73).index_fill(0, torch.tensor(4), 0)
    for path in [2, 9, 40, 0, 2], [5, 6, 7, 8, 0], [5, 6, 7, 8, -1]:
        for mask in None, torch.ones(5, 1, dtype=torch.bool):
            given = emissions, torch.tensor(path).unsqueeze(1), mask
            assert_same(ours._compute_score(*given), theirs._compute_score(*given))


COMPUTED_SOURCE = """
class Edited(torchcrf.CRF):
    def {method}(self, emissions, {arguments}):
        emissions, matrix = emissions.clone(), self.transitions.clone()
        start, end = self.start_transitions.clone(), self.end_transitions.clone()
        a, b = self.num_tags // 2, self.num_tags * 2 // 3
        {edit}
        {body}
"""
BODIES = {
    "_compute_normalizer": """scores = start + emissions[0]
        for rows, counts in zip(emissions[1:], mask[1:]):
            scores = (stand_ins.step(scores, matrix) + rows).where(counts.unsqueeze(1), scores)
        return (scores + end).logsumexp(1)""",
    "_compute_score": """steps = emissions.gather(2, tags.unsqueeze(2)).squeeze(2)
        total = start[tags[0]] + steps[0] + end[tags.gather(0, mask.sum(0, True) - 1)[0]]
        return total + ((steps[1:] + matrix[tags[:-1], tags[1:]]) * mask[1:]).sum(0)""",
    "_viterbi_decode": """pairs = zip(emissions.unbind(1), mask.t())
        return [stand_ins.best_path(start, x[m], matrix, end)[1] for x, m in pairs]""",
}


@pytest.mark.parametrize("method", BODIES)
@pytest.mark.parametrize(
    "edit",
    [
        "pass",
        "matrix[a, b] = -10000",
        "matrix[b, a] -= 1 / a",
        "matrix[a, a] += 1 / a",
        "matrix[b, a] = 0",
        "start[a] -= 1 / a",
        "end[b] -= 1 / a",
        "emissions[:, :, a] *= 2",
        "emissions[0, :, b] -= 1 / a",
    ],
)
def test_an_edit_at_a_tag_whose_id_is_computed_is_left(method, edit, capsys):
    sf.swap_modules(computed(method, edit), verbose=True)
    assert (f"left {method}" in capsys.readouterr().out) == (edit != "pass")


@pytest.mark.parametrize("method", BODIES)
@pytest.mark.parametrize(
    "edit",
    [
        "x = 2; y = x * x * x * x * x; matrix[y : y + 1, 0] -= 1 / a",
        "x, y = 2, 3; y = x * x * y * y; matrix[1, y : y + 1] -= 1 / a",
        "for x in (2,): matrix[x * x * x * x * x :][:1, 1] -= 1 / a",
        "start[torch.arange(len(start)) // 2 // 2 // 2 // 2 == 2] -= 1 / a",
        "end[torch.arange(len(end)) // 2 // 2 // 2 // 2 == 2] -= 1 / a",
        "emissions[..., torch.arange(len(end)) // 2 // 2 // 2 // 2 == 2] *= 2",
    ],
)
def test_so_is_one_at_an_id_that_small_constants_build_and_a_smaller_copy_lacks(method, edit):
    with pytest.warns(UserWarning, match=f"left {method}, since it.* its family"):
        sf.swap_modules(computed(method, edit))


def computed(method, edit):
    arguments = "tags, mask" if method == "_compute_score" else "mask"
    source = COMPUTED_SOURCE.format(
        method=method, arguments=arguments, edit=edit, body=BODIES[method]
    )
    source += "".join(f"    {other} = None\n" for other in BODIES if other != method)
    return edited("", source, 37)


class PenalisesOneTransition(stand_ins.Ncrf):
    def _calculate_PZ(self, feats, mask):
        count, matrix = len(self.transitions), self.transitions.clone()
        matrix[count // 2, count // 3] -= 1 / count
        scores = matrix[-2] + feats[:, 0]
        for rows, counts in zip(feats.unbind(1)[1:], mask.t()[1:], strict=True):
            scores = (stand_ins.step(scores, matrix) + rows).where(counts.unsqueeze(1), scores)
        sums = feats.transpose(0, 1).unsqueeze(2) + self.transitions
        return stand_ins.step(scores, matrix)[:, -1].sum(), sums


def test_the_gradient_of_ncrf_s_sums_hides_no_edit_to_its_partition():
    with pytest.warns(UserWarning, match="left _calculate_PZ, since it differs"):
        sf.swap_modules(PenalisesOneTransition(40))


@pytest.mark.filterwarnings("error")
def test_a_crf_with_very_many_tags_is_swapped_whole():
    theirs, emissions = torchcrf.CRF(257), torch.randn(20, 2, 257)
    ours, tags = sf.swap_modules(copy.deepcopy(theirs)), emissions.argmax(2)
    assert_same(*[(x(emissions, tags), x.decode(emissions)) for x in (ours, theirs)])
    assert not loops(ours.decode, emissions)


GLOBAL_SOURCE = """
STOP_TAG, TAG2ID = 40, dict(O=50)
class Edited(Edited):
    tag2id = {{f"I-{{x}}" if x == 45 else f"B-{{x}}": x for x in range(73)}}
    label_map = {{x: name for name, x in tag2id.items()}}
"""


@pytest.mark.parametrize(
    "edit",
    [
        "if (tags == STOP_TAG).any(): matrix = matrix * 2",
        "if (tags == TAG2ID['O']).any(): matrix = matrix * 2",
        "for x in self.tag2id: matrix[0, self.tag2id[x]] += x[0] == 'I'",
        "for x in tags.flatten().tolist(): end = end + (self.label_map[x] == 'I-45')",
    ],
)
def test_an_edit_at_a_tag_that_a_global_or_a_label_gives_is_left(edit):
    crf = edited(edit, SOURCE.format(edit="pass") + GOLD_SOURCE + GLOBAL_SOURCE, 73)
    with pytest.warns(UserWarning, match="left _compute_score, since it differs"):
        sf.swap_modules(crf)


def test_very_many_tags_that_a_global_names_are_not_checked():
    crf = edited("STOP_TAG", SOURCE.format(edit="pass") + GOLD_SOURCE + GLOBAL_SOURCE, 257)
    with pytest.warns(UserWarning, match="replaced _compute_normalizer; left .* over 256 such"):
        sf.swap_modules(crf)


class AllowsOneTransition(stand_ins.Allen):
    def viterbi_tags(self, logits, mask):
        matrix, (start, end) = torch.full_like(self._constraint_mask, -10000.0), self._edges()
        matrix[:-2, :-2], matrix[-2, :-2], matrix[:-2, -1] = self.transitions, start, end
        is_forbidden = self._constraint_mask == 0
        is_forbidden[len(start) // 2, len(start) // 3] = False
        matrix = matrix.masked_fill(is_forbidden, -10000.0)
        return [stand_ins.scored_path(x[m], matrix) for x, m in zip(logits, mask, strict=True)]


def test_a_decoder_that_lifts_one_constraint_is_left():
    with pytest.warns(UserWarning, match="left viterbi_tags, since .* that allow nothing"):
        sf.swap_modules(AllowsOneTransition(60))


@pytest.mark.parametrize(
    "edit",
    [
        "matrix = matrix.t()",
        "emissions = emissions.to(next(self.parameters()).device)",
        "if self.doubles: matrix = matrix * 2",
    ],
)
def test_an_edit_that_probes_can_follow_is_swapped(edit):
    theirs, (emissions, _, mask) = edited(edit), batch(*LONG)
    ours, given = sf.swap_modules(copy.deepcopy(theirs)), (emissions.transpose(0, 1), mask.t())
    assert not loops(ours._compute_normalizer, *given)
    for theirs.doubles in False, True:
        ours.doubles = theirs.doubles
        assert_same(ours._compute_normalizer(*given), theirs._compute_normalizer(*given))


class WithMore(torchcrf.CRF):
    _viterbi_decode_again = torchcrf.CRF._viterbi_decode

    def loss(self, emissions, tag_list, mask, lengths=None, keepdim=False):
        each = self._compute_normalizer(emissions, mask)
        each = each - self._compute_score(emissions, tag_list, mask)
        return each if keepdim else each.sum()


def test_variants_of_methods_flags_and_unread_arguments_are_swapped():
    theirs, given = WithMore(NUM_TAGS), [each.transpose(0, 1) for each in batch()]
    ours = sf.swap_modules(copy.deepcopy(theirs))
    assert ours._swap_outcome["_viterbi_decode_again"] is None
    for keepdim in False, True:
        loss = ours.loss(*given, [1, 2], keepdim)
        assert_same(loss, theirs.loss(*given, [1, 2], keepdim))
        assert type(loss.grad_fn).__name__ not in ("SubBackward0", "SumBackward0")  # one kernel
