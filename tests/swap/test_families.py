"""A swapped CRF of each family gives the original's results, whatever the input."""

import copy
import io
import warnings

import pytest
import torch
from accelerate import cpu_offload
from accelerate.hooks import ModelHook, add_hook_to_module, remove_hook_from_module
from torch.utils.checkpoint import checkpoint

import seqlabel_fast as sf
from seqlabel_fast._swap import forms

from .crfs import LONG, MAKERS, NUM_TAGS, Calls, assert_same, batch, loops, pair, results

each_family = pytest.mark.parametrize("name", MAKERS)
WITH_MASKS = ["pytorch-crf", "time-first", "TorchCRF", "NCRF++", "AllenNLP"]
MASKS = {
    "padding": (),
    "one position": ("1",),
    "long": ("1" * 70, "1" * 60 + "0" * 10),
    "too wide": ("1110", "1000"),
    "unsorted": ("100", "111"),
    "holes": ("110111", "101001", "100100"),
    "left padding": ("1111", "0011"),
    "an empty row": ("111", "000"),
    "a hole before the last": ("1100", "1101"),
}


def assert_alike(models, *given, tolerance=1e-4):
    theirs, ours = models
    assert_same(results(ours, *given), results(theirs, *given), tolerance)


@each_family
def test_results_are_the_same_on_any_mask(name):
    models = pair(name)
    for rows in MASKS.values():
        assert_alike(models, *batch(*rows))


@each_family
def test_the_loop_over_positions_is_gone(name):
    (theirs, ours), (emissions, tags, mask) = pair(name), batch(*LONG)
    assert loops(theirs.loss, emissions, tags, mask)
    assert not loops(ours.loss, emissions, tags, mask)


@pytest.mark.parametrize("name", [name for name in MAKERS if name[:5] not in ("Allen", "after")])
def test_the_decoder_has_no_loop_either(name):
    (theirs, ours), (emissions, _, mask) = pair(name), batch(*LONG)
    if name == "flair":  # its `paths` also asks for all classes, which stays with the original
        for each in (theirs, ours):
            scores = each.scores(emissions, mask)
            assert loops(each.viterbi_decoder.decode, scores, False, None) == (each is theirs)
    else:
        assert loops(theirs.paths, emissions, mask)
        assert not loops(ours.paths, emissions, mask)


@pytest.mark.parametrize(("top_k", "is_left"), [(None, False), (1, False), (2, True)])
def test_allennlp_s_decoder_is_left_for_several_paths(top_k, is_left):
    emissions, _, mask = batch(*LONG)
    assert loops(pair("AllenNLP")[1].viterbi_tags, emissions, mask, top_k) == is_left


@each_family
def test_minus_ten_thousand_stays_finite(name):
    theirs, ours = (model.double() for model in pair(name))
    emissions, tags, mask = batch(scale=3e4)
    for _ in range(2):  # the first call in a new dtype is the original's
        assert_alike((theirs, ours), emissions.double(), tags, mask)


@pytest.mark.parametrize("name", ["tutorial", "batched tutorial"])
def test_the_tutorial_s_floor_counts_where_start_leads_nowhere(name):
    models = [model.double() for model in pair(name)]
    for model in models:
        model.transitions.data[:, model.tag_to_ix["<START>"]] -= 10000
    emissions, tags, mask = batch()
    for _ in range(2):
        assert_alike(models, emissions.double(), tags, mask, tolerance=1e-8)


@pytest.mark.parametrize("count", [3, 4, 6, 7])
def test_the_floor_of_a_decoder_is_found_whatever_the_probes_draw(count):
    theirs = MAKERS["tutorial"](count)
    ours, emissions = sf.swap_modules(copy.deepcopy(theirs)), torch.randn(4, count)
    for model in theirs, ours:
        model.transitions.data[:, model.tag_to_ix["<START>"]] -= 20000
    assert_same(ours._viterbi_decode(emissions)[0], theirs._viterbi_decode(emissions)[0])


@each_family
@pytest.mark.parametrize("value", [-torch.inf, torch.nan])
def test_values_that_are_not_finite_spoil_what_they_did(name, value):
    models = pair(name)
    for place in ((0, 1, 2), (3, 4)):
        emissions, tags, mask = batch()
        emissions[place] = value
        assert_alike(models, emissions, tags, mask)


@each_family
def test_tags_out_of_range_wrap_or_raise_as_they_did(name):
    models = pair(name)
    for place, tag in [((0, 1), -1), ((0, 1), -100), ((0, 1), NUM_TAGS), ((3, 4), -100)]:
        emissions, tags, mask = batch()
        tags[place] = tag
        assert_alike(models, emissions, tags, mask)


@pytest.mark.filterwarnings("ignore:.*uint8")
@pytest.mark.parametrize("name", WITH_MASKS)
def test_a_mask_of_another_dtype_means_what_it_did(name):
    models, (emissions, tags, mask) = pair(name), batch()
    for other in (mask.byte(), mask.long(), mask.float(), mask / 2, 2 * mask.byte()):
        for _ in range(2):
            assert_alike(models, emissions, tags, other)


@each_family
@pytest.mark.parametrize("is_mixed", [False, True])
def test_half_precision_keeps_its_dtypes(name, is_mixed):
    theirs, ours = (model if is_mixed else model.bfloat16() for model in pair(name))
    emissions, tags, mask = batch(*LONG)
    given = emissions.bfloat16(), tags.clamp(2, 2), mask
    with torch.autocast("cpu", enabled=is_mixed):
        for _ in range(2):
            assert_same(ours.loss(*given), theirs.loss(*given), tolerance=2**-4)
        assert not loops(ours.loss, *given)


@pytest.mark.parametrize("name", MAKERS)
def test_where_values_cannot_be_read_results_stay_and_nothing_waits(name, monkeypatch):
    """As on a GPU."""
    models = pair(name)
    monkeypatch.setattr(forms, "can_look", lambda values: False)
    for rows in ((), MASKS["holes"]):
        assert_alike(models, *batch(*rows))
    waits, given = [], batch(*LONG)
    for each in models:
        with Calls() as seen:
            each.loss(*given)
        waits.append([x for x in seen.names if x in ("item", "numpy", "cpu", "__bool__", "equal")])
    assert len(waits[1]) <= len(waits[0])
    assert not loops(models[1].loss, *given)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@each_family
def test_a_step_on_a_gpu_gives_the_same_and_gains_no_wait(name):
    models, waits = [model.cuda() for model in pair(name)], []
    for rows in ((), (), MASKS["holes"]):
        assert_alike(models, *(each.cuda() for each in batch(*rows)))
    given = [each.cuda() for each in batch()]
    for model in models:
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                model.loss(*given).sum().backward()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        waits.append(sum("synchroniz" in str(each.message) for each in seen))
    assert waits[1] <= waits[0]


@pytest.mark.parametrize("name", ["pytorch-crf", "tutorial", "flair"])
def test_a_swap_touches_no_state_and_a_second_does_nothing(name):
    model = MAKERS[name](NUM_TAGS)
    before, text, state = copy.deepcopy(model.state_dict()), repr(model), torch.get_rng_state()
    attributes = [dict(vars(module)) for module in model.modules()]
    with torch.inference_mode():
        sf.swap_modules(model)
    kinds = [type(module) for module in model.modules()]
    assert [type(module) for module in sf.swap_modules(model).modules()] == kinds
    assert [vars(module) for module in model.modules()] == attributes
    assert torch.equal(torch.get_rng_state(), state)
    assert repr(model) == text
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert not loops(model.loss, *batch(*LONG))


@pytest.mark.parametrize("name", ["pytorch-crf", "NCRF++", "flair"])
def test_a_saved_model_opens_swapped(name):
    (theirs, ours), file = pair(name), io.BytesIO()
    torch.save(ours, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert_alike((theirs, loaded), *batch())
    assert not loops(loaded.loss, *batch(*LONG))


@each_family
def test_inference_mode_gives_the_same(name):
    (theirs, ours), given = pair(name), batch()
    with torch.inference_mode():
        assert_same(*[(m.loss(*given), m.paths(given[0], given[2])) for m in (ours, theirs)])


@pytest.mark.parametrize("is_hooked_first", [False, True])
def test_accelerate_s_hooks_run_and_keep_the_speed(is_hooked_first):
    theirs, ours = pair("pytorch-crf")
    model, seen = copy.deepcopy(theirs) if is_hooked_first else ours, []
    hook = ModelHook()
    hook.post_forward = lambda module, output: seen.append(output) or output
    add_hook_to_module(model.crf, hook)
    sf.swap_modules(model)
    assert_alike((theirs, model), *batch())
    assert len(seen) == 4
    assert not loops(model.loss, *batch(*LONG))
    remove_hook_from_module(model.crf)
    assert_alike((theirs, model), *batch())


def test_an_offloaded_crf_is_swapped():
    theirs, given = pair("pytorch-crf")[0], batch(*LONG)
    model = sf.swap_modules(cpu_offload(copy.deepcopy(theirs), torch.device("cpu")))
    assert_same(model.loss(*given), theirs.loss(*given))
    assert not loops(model.loss, *given)


def test_a_replica_computes_with_its_own_parameters():
    theirs, ours = pair("NCRF++")
    matrix = torch.randn(NUM_TAGS, NUM_TAGS)
    replicas = [model._replicate_for_data_parallel() for model in (ours, theirs)]
    for replica in replicas:
        replica.transitions = matrix
    assert_same(*[replica.loss(*batch()) for replica in replicas])


def test_sums_that_were_changed_in_place_are_read_as_they_are():
    (emissions, tags, mask), values = batch(), []
    for ncrf, flair in zip(pair("NCRF++"), pair("flair"), strict=True):
        sums, scores = ncrf._calculate_PZ(emissions, mask)[1], flair.scores(emissions, mask)
        sums *= 2
        scores[0].mul_(2)
        gold = ncrf._score_sentence(sums, mask, tags)
        values.append([gold, flair.loss_function(scores, tags[mask])])
    assert_same(*values)


def test_a_loss_may_be_changed_in_place_and_differentiated_twice():
    (emissions, tags, mask), values = batch(), []
    for model in pair("AllenNLP"):
        leaf = emissions.clone().requires_grad_()
        loss = model(leaf, tags, mask)
        loss /= 3
        (gradient,) = torch.autograd.grad(loss, leaf, create_graph=True)
        values.append(torch.autograd.grad(gradient.square().sum(), model.transitions))
    assert_same(*values)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_scripts_traces_and_transforms_see_the_original():
    (theirs, ours), (emissions, tags, mask) = pair("AllenNLP"), batch("11011", "11100")
    other = -emissions, tags, torch.ones_like(mask)
    for frozen in (torch.jit.script(ours), torch.jit.trace(ours, other)):
        assert_same(frozen(emissions, tags, mask), theirs(emissions, tags, mask))
    slopes = [torch.func.grad(model)(emissions, tags, mask) for model in (ours, theirs)]
    assert_same(*slopes)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["padded", "NCRF++", "AllenNLP"])
def test_a_compiled_model_gives_the_same(name):
    torch.compiler.reset()
    theirs, ours = pair(name)
    ours.loss = torch.compile(ours.loss, backend="eager", fullgraph=name == "AllenNLP")
    for rows in (("1111", "1100"), ("1011", "1001")):
        assert_alike((theirs, ours), *batch(*rows))


@each_family
def test_the_first_call_with_new_dtypes_may_be_checkpointed(name):
    theirs = pair(name)[0].double()
    ours, (emissions, tags, mask) = sf.swap_modules(copy.deepcopy(theirs)), batch()
    leaf = emissions.double().requires_grad_()
    losses = [checkpoint(x.loss, leaf, tags, mask, use_reentrant=False) for x in (ours, theirs)]
    assert_same(*[torch.autograd.grad(loss.sum(), leaf) for loss in losses])


def test_sums_that_were_made_under_no_grad_pass_no_gradient_on():
    (emissions, tags, mask), gradients = batch(), []
    for model in pair("flair"):
        with torch.no_grad():
            scores = model.scores(emissions, mask)
        loss = model.loss_function(scores, tags[mask])
        gradients.append(torch.autograd.grad(loss, model.crf.transitions))
    assert_same(*gradients)


@pytest.mark.parametrize("name", ["NCRF++", "AllenNLP", "tutorial"])
def test_no_probe_gathers_at_an_index_on_which_a_gpu_would_assert(name):
    lowest = []

    class Gathers(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ == "gather":
                lowest.append(args[2].min().item())
            return function(*args, **(kwargs or {}))

    model = pair(name)[0]
    with Gathers():
        sf.swap_modules(model)
    assert min(lowest) == 0


@each_family
def test_a_swap_where_values_cannot_be_read_leaves_nothing(name, monkeypatch):
    """As for a model that is on a GPU already."""
    theirs = pair(name)[0]
    monkeypatch.setattr(forms, "can_look", lambda values: False)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ours = sf.swap_modules(copy.deepcopy(theirs))
    assert not loops(ours.loss, *batch(*LONG))
    for rows in ((), MASKS["holes"]):
        assert_alike((theirs, ours), *batch(*rows))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [3, 16, 17])
def test_a_loss_is_swapped_though_its_gradients_cancel_over_all_transitions(count):
    sf.swap_modules(MAKERS["flair"](count))
