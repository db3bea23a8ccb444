"""The CRFs that people have, and copy: which methods take their time, and how those may be met."""

from collections.abc import Mapping
from dataclasses import dataclass

from . import layouts
from .calls import Call, FlairSums, NcrfSums, OneSentence, TimeFirst, TimeFirstEmissions
from .layouts import Job, Layout, after_floor, apart, constrained, inside, inside_transposed

PARTITION, SCORE, LOSS, DECODE, SUMS = Job


@dataclass(frozen=True)
class Family:
    """Probes choose among its calls and layouts for each method, since copies differ in those."""

    marks: str  # a class with any one of these names belongs to it
    methods: Mapping[str, Job]
    calls: tuple[Call, ...]
    layouts: tuple[Layout, ...]
    parameters: str = "transitions"  # the square matrix first
    words: str = ""  # names that its code may use, besides those that all families share
    numbers: tuple[float, ...] = ()  # likewise


_APART = "transitions start_transitions end_transitions"

FAMILIES = {
    "pytorch-crf": Family(
        marks="_compute_normalizer _compute_log_partition_function",
        methods={
            "_compute_normalizer": PARTITION,
            "_compute_log_partition_function": PARTITION,
            "_compute_score": SCORE,
            "_compute_joint_llh": SCORE,
            "_viterbi_decode": DECODE,
        },
        calls=(TimeFirst(), Call(), OneSentence()),
        layouts=(apart,),
        parameters=_APART,
        words="topk",  # for the n best paths
    ),
    "TorchCRF": Family(
        marks="_compute_denominator_log_likelihood",
        methods={
            "_compute_denominator_log_likelihood": PARTITION,
            "_compute_numerator_log_likelihood": SCORE,
            "viterbi_decode": DECODE,
        },
        calls=(Call(),),
        layouts=(layouts.apart_in_short,),
        parameters="trans_matrix start_trans end_trans",
    ),
    "NCRF++": Family(
        marks="_calculate_PZ",
        methods={"_calculate_PZ": PARTITION, "_score_sentence": SCORE, "_viterbi_decode": DECODE},
        calls=(Call(), NcrfSums()),
        layouts=(inside,),
    ),
    "PyTorch's tutorial": Family(
        marks="_forward_alg",
        methods={"_forward_alg": PARTITION, "_score_sentence": SCORE, "_viterbi_decode": DECODE},
        # Copies of the other families also go by its names.
        calls=(OneSentence(), Call(), TimeFirst(), TimeFirstEmissions(), NcrfSums()),
        layouts=(
            after_floor(inside_transposed),
            after_floor(inside),
            layouts.first_is_start,
            inside_transposed,
            inside,
            apart,
        ),
        parameters=_APART,
    ),
    "AllenNLP": Family(
        marks="_input_likelihood",
        methods={
            "_input_likelihood": PARTITION,
            "_joint_likelihood": SCORE,
            "viterbi_tags": DECODE,
        },
        calls=(Call(), TimeFirst()),
        layouts=(
            apart,
            layouts.matrix_alone,
            constrained(apart),
            constrained(layouts.matrix_alone),
        ),
        parameters=f"{_APART} _constraint_mask",
        words="min topk nonzero inf logger warning warnings warn",
        numbers=(100000,),
    ),
    "flair's loss": Family(
        marks="_format_targets",
        methods={"forward": LOSS},
        calls=(FlairSums(),),
        layouts=(inside_transposed,),
        words="tag_dictionary get_idx_for_item pack_padded_sequence",
    ),
    "flair's decoder": Family(
        marks="_all_scores_for_token",
        methods={"decode": DECODE},
        calls=(FlairSums(),),
        layouts=(inside_transposed,),
        words="tag_dictionary get_item_for_index softmax equal _all_scores_for_token",
    ),
}
# It has no method to know it by, so it is tried on what looks like a CRF and is in no other family.
FLAIR_CRF = Family("", {"forward": SUMS}, (Call(),), (layouts.matrix_alone,))

# Arguments that change a method's result, and the values to try besides the default.
OPTIONS = {
    "reduction": ("none", "sum", "mean", "token_mean"),
    "reduce": (False, True),
    "top_k": (1,),
    "logits_batch_first": (False, True),
    "probabilities_for_all_classes": (False,),
}
# The roles of the arguments after the emissions, by patterns for their names.
ROLES = {
    "pad_tag": "pad_tag",
    "transitions": "transitions",
    "unused": "sentences",
    "mask": r"\w*masks?",
    "lengths": r"\w*(lens?|lengths?)_?",
    "tags": r"y|\w*(tag|label|target)(s|_ids|_seqs?)?",
}
