"""The CRFs that people copy. A new family is one entry, and the probes find its conventions."""

from typing import NamedTuple

from .calls import Call, FlairSums, Job, NcrfSums

_BATCHES, _SENTENCE = (Call(0, 0), Call(1, 1)), Call(None, None)


class Family(NamedTuple):
    methods: str
    calls: tuple[Call, ...] = (*_BATCHES, _SENTENCE)  # Copies differ, so probes choose.
    parameters: str = "transitions start_transitions end_transitions"  # the square matrix first
    words: str = ""  # names and numbers that its code may use, besides those of all families
    jobs: tuple[Job, ...] = Job.PARTITION, Job.SCORE, Job.DECODE  # of the methods
    mark: str | None = None  # the method to know it by, if not the first


FAMILIES = {
    "pytorch-crf": Family("_compute_normalizer _compute_score _viterbi_decode", words="topk"),
    "pytorch-crf 0.6": Family("_compute_log_partition_function _compute_joint_llh _viterbi_decode"),
    "TorchCRF": Family(
        "_compute_denominator_log_likelihood _compute_numerator_log_likelihood viterbi_decode",
        parameters="trans_matrix start_trans end_trans",
    ),
    "NCRF++": Family("_calculate_PZ _score_sentence _viterbi_decode", (Call(0, 0), NcrfSums())),
    "PyTorch's tutorial": Family(  # Copies of the other families also go by its names.
        "_forward_alg _score_sentence _viterbi_decode",
        (_SENTENCE, *_BATCHES, Call(1, 0), NcrfSums()),
    ),
    "AllenNLP": Family(
        "_input_likelihood _joint_likelihood viterbi_tags",
        parameters="transitions start_transitions end_transitions _constraint_mask",
        words="min topk nonzero inf logger warning warnings warn 100000",
    ),
    "flair's loss": Family(
        "forward",
        (FlairSums(),),
        words="tag_dictionary get_idx_for_item pack_padded_sequence",
        jobs=(Job.LOSS,),
        mark="_format_targets",
    ),
    "flair's decoder": Family(
        "decode",
        (FlairSums(),),
        words="tag_dictionary get_item_for_index softmax equal _all_scores_for_token",
        jobs=(Job.DECODE,),
        mark="_all_scores_for_token",
    ),
}
# It has no method to know it by, so it is tried on what looks like a CRF and is in no other family.
FLAIR_CRF = Family("forward", jobs=(Job.SUMS,))

# The roles of the arguments after the emissions, by patterns for their names.
ROLES = {
    "pad_tag": "pad_tag",
    "transitions": "transitions",
    "unused": "sentences",
    "mask": r"\w*masks?",
    "lengths": r"\w*(lens?|lengths?)_?",
    "tags": r"y|\w*(tag|label|target)\w*",
}
# Any other that the code reads is an option. Probes try its default, a flag both ways, and these.
OPTIONS = {
    "reduction": ("none", "sum", "mean", "token_mean"),
    "top_k": (1,),
    "probabilities_for_all_classes": (False,),
}
