"""`torch.onnx.export` gives standard operators, which onnxruntime runs at any shape."""

import onnx
import pytest
import torch

import seqlabel_fast as sf

from .cases import SIZES, K, Tagger, batch, in_layout, make_crf, troubled_batch
from .sessions import Exported


@pytest.fixture(scope="module")
def viterbi():
    return Exported(Tagger(make_crf()), *batch())


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def test_the_graph_holds_only_standard_operators(viterbi):
    onnx.checker.check_model(viterbi.proto, full_check=True)
    nodes = list(nodes_of(viterbi.proto.graph))
    assert {node.domain for node in nodes} == {""}
    assert [node.op_type for node in nodes].count("Scan") == 2


@pytest.mark.parametrize("sizes", [*SIZES, (2, 3000)], ids=str)
def test_paths_and_scores_are_those_of_eager_at_any_shape(viterbi, sizes):
    viterbi.assert_as_eager(*batch(*sizes))


def test_a_row_with_nan_or_no_legal_path_harms_no_other(viterbi):
    viterbi.assert_as_eager(*troubled_batch())


def test_the_constraints_are_in_the_graph(viterbi):
    emissions, mask = torch.zeros(1, 3, K), torch.ones(1, 3, dtype=torch.bool)
    emissions[:, :, 2] = 50  # I-X throughout, were it allowed
    assert viterbi(emissions, mask)[0].tolist() == [[1, 2, 3]]


def test_exporting_leaves_the_model_on_its_kernels(viterbi):
    program = torch.export.export(viterbi.model, batch())
    assert "seqlabel_fast.crf_viterbi.default" in {str(n.target) for n in program.graph.nodes}


@pytest.mark.slow
def test_a_time_first_crf_without_a_mask_breaks_ties_as_eager_does():
    crf = sf.CRF(K)
    with torch.no_grad():
        for parameter in crf.parameters():
            parameter.copy_(parameter > 0)
    exported = Exported(Tagger(crf), torch.randn(5, 3, K))
    for sizes in SIZES:
        exported.assert_as_eager(*in_layout(crf, torch.randint(2, (*sizes, K)).float()))


@pytest.mark.slow
def test_a_default_crf_takes_an_integer_mask_and_gives_nan_for_an_additive_one():
    emissions, mask = torch.randn(5, 3, K), (torch.arange(5)[:, None] < torch.tensor([5, 2, 3]))
    exported = Exported(Tagger(sf.CRF(K)), emissions, mask.long())
    exported.assert_as_eager(emissions, mask.long())
    assert exported(emissions, mask.long() - 1)[1].isnan().all()


@pytest.mark.slow
def test_marginals_are_those_of_eager_at_any_shape():
    exported = Exported(Tagger(make_crf(), "marginals"), *batch())
    for inputs in [*(batch(*sizes) for sizes in SIZES), troubled_batch()]:
        exported.assert_as_eager(*inputs)


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.crf = torch.nn.Embedding(9, 4), make_crf()
        self.lstm = torch.nn.LSTM(4, 3, batch_first=True, bidirectional=True)
        self.linear = torch.nn.Linear(6, K)

    def forward(self, words):
        emissions = 20 * self.linear(self.lstm(self.embedding(words))[0])
        return *self.crf.viterbi(emissions), self.crf.marginals(emissions, words != 0)


@pytest.mark.slow
def test_the_length_stays_free_after_an_lstm():
    exported = Exported(Recurrent().eval(), torch.randint(9, (3, 7)))
    for sizes in SIZES[:-1]:
        exported.assert_as_eager(torch.randint(9, sizes))


def test_decode_points_to_viterbi():
    with pytest.raises(torch.onnx.OnnxExporterError, match="Call viterbi instead"):
        Exported(Tagger(make_crf(), "decode"), *batch())


@pytest.mark.slow
def test_a_call_that_onnx_lacks_is_named():
    with pytest.raises(torch.onnx.OnnxExporterError, match="crf_entropy"):
        Exported(Tagger(make_crf(), "entropy"), *batch())


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_the_tracing_exporter_points_to_the_default_one(tmp_path):
    with pytest.raises(RuntimeError, match="without dynamo=False"):
        torch.onnx.export(Tagger(make_crf()), batch(), tmp_path / "tagger.onnx", dynamo=False)
