#include "kernels.h"

#define SEQLABEL_QUOTE(name) #name
#define SEQLABEL_NAME_OF(macro) SEQLABEL_QUOTE(macro)

namespace seqlabel::SEQLABEL_ISA {

const Backend backend{
    SEQLABEL_NAME_OF(SEQLABEL_ISA),
    cross_entropy,
    cross_entropy_backward,
    crf_loss,
    crf_conditionals,
    crf_expectation,
    crf_entropy,
    crf_viterbi,
    crf_topk,
    crf_paths_backward,
    crf_sample,
    rescale,
    varying_loss,
    varying_viterbi,
    nullptr,
    nullptr,
    crf_score,
    varying_expectation,
    varying_entropy,
    varying_topk,
    varying_paths_backward,
    varying_sample,
    sum_bags,
    sum_bags_backward,
    adagrad,
    recurrent::forward,
    recurrent::backward,
    cross_entropy_with_gradient,
    crf_spans,
    crf_entities,
    recurrent::linear,
};

}  // namespace seqlabel::SEQLABEL_ISA
