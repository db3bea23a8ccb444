"""More than 2^31 logits or emissions. The last rows must come out as they do in a small batch."""

import pytest
import torch
from filelock import FileLock

import seqlabel_fast as sf

from ..conformance.rows import loss_and_gradient
from .marks import needs_a_card

pytestmark = needs_a_card

ENTRIES = 2**31
ENDS = [0, 1, -3, -2, -1]


@pytest.fixture(autouse=True)
def _one_at_a_time(tmp_path_factory):
    """Each takes much of a card's memory. xdist's groups would retry one that hangs."""
    with FileLock(tmp_path_factory.getbasetemp().parent / "huge.lock"):
        yield
        torch.cuda.empty_cache()


def random_scores(row_shape, bytes_an_entry):
    """Just enough rows that the last two begin past 2^31 entries, and their tags."""
    if torch.cuda.mem_get_info()[0] < bytes_an_entry * ENTRIES:
        pytest.skip(f"needs {bytes_an_entry * ENTRIES >> 30} GiB of free memory on the card")
    shape = (ENTRIES // torch.Size(row_shape).numel() + 3, *row_shape)
    torch.manual_seed(0)
    scores = torch.randn(shape, dtype=torch.bfloat16, device="cuda")
    return scores, torch.randint(shape[-1], shape[:-1], device="cuda")


def assert_ends_agree(function, scores, tags):
    options = {"reduction": "none", "upstream": torch.ones_like}
    loss, gradient = loss_and_gradient(function, scores, tags, **options)
    assert loss.isfinite().all()
    expected = loss_and_gradient(function, scores[ENDS], tags[ENDS], **options)
    torch.testing.assert_close((loss[ENDS], gradient[ENDS]), expected)
    with torch.no_grad():
        total = function(scores, tags, reduction="sum")
    torch.testing.assert_close(total, loss.double().sum().float())


@pytest.mark.parametrize("num_tags", [17, 128, 50_257])
def test_cross_entropy(num_tags):
    assert_ends_agree(sf.masked_cross_entropy, *random_scores([num_tags], bytes_an_entry=8))


@pytest.mark.parametrize("num_tags", [128, 288])
def test_crf_loss_and_viterbi(num_tags):
    # The emissions, the backward pass's five floats an entry, and a little for each position.
    emissions, tags = random_scores([64, num_tags], bytes_an_entry=2 + 5 * 4 + 1)
    crf = sf.CRF(num_tags, batch_first=True).cuda()
    assert_ends_agree(crf.loss, emissions, tags)
    with torch.no_grad():
        best = [part[ENDS] for part in crf.viterbi(emissions)]
        torch.testing.assert_close(best, list(crf.viterbi(emissions[ENDS])))
