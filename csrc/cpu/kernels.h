// The entry points of one instruction set; ../../operations.h says what each computes.
#pragma once

#include "../backend.h"

namespace seqlabel::SEQLABEL_ISA {

void cross_entropy(const CrossEntropy&, Context&);
void cross_entropy_backward(const CrossEntropyBackward&, Context&);
void cross_entropy_with_gradient(const CrossEntropyWithGradient&, Context&);
void crf_loss(const CrfLoss&, Context&);
void crf_conditionals(const CrfConditionals&, Context&);
void crf_spans(const CrfSpans&, Context&);
void crf_entities(const CrfEntities&, Context&);
void crf_expectation(const CrfExpectation&, Context&);
void crf_entropy(const CrfEntropy&, Context&);
void crf_viterbi(const CrfViterbi&, Context&);
void crf_topk(const CrfTopk&, Context&);
void crf_paths_backward(const CrfPathsBackward&, Context&);
void crf_sample(const CrfSample&, Context&);
void crf_score(const CrfScore&, Context&);
void varying_loss(const VaryingLoss&, Context&);
void varying_viterbi(const VaryingViterbi&, Context&);
void varying_expectation(const VaryingExpectation&, Context&);
void varying_entropy(const VaryingEntropy&, Context&);
void varying_topk(const VaryingTopk&, Context&);
void varying_paths_backward(const VaryingPathsBackward&, Context&);
void varying_sample(const VaryingSample&, Context&);
void rescale(const Rescale&, Context&);
void sum_bags(const SumBags&, Context&);
void sum_bags_backward(const SumBagsBackward&, Context&);
void adagrad(const Adagrad&, Context&);

namespace recurrent {
void forward(const Recurrence&, Context&);
void backward(const RecurrenceBackward&, Context&);
void linear(const Linear&, Context&);
}  // namespace recurrent

}  // namespace seqlabel::SEQLABEL_ISA
