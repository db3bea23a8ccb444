// The operations of the CUDA backend. Only `download` waits for the device.
#pragma once

#include "../backend.h"

namespace seqlabel::cuda {

void cross_entropy(const CrossEntropy&, Context&);
void cross_entropy_backward(const CrossEntropyBackward&, Context&);
void crf_loss(const CrfLoss&, Context&);
void crf_conditionals(const CrfConditionals&, Context&);
void crf_expectation(const CrfExpectation&, Context&);
void crf_entropy(const CrfEntropy&, Context&);
void crf_viterbi(const CrfViterbi&, Context&);
void crf_topk(const CrfTopk&, Context&);
void crf_paths_backward(const CrfPathsBackward&, Context&);
void crf_sample(const CrfSample&, Context&);
void rescale(const Rescale&, Context&);
void varying_loss(const VaryingLoss&, Context&);
void varying_viterbi(const VaryingViterbi&, Context&);
void download(const Download&, Context&);
void rescale_sequences(const RescaleSequences&, Context&);
void crf_score(const CrfScore&, Context&);
void varying_expectation(const VaryingExpectation&, Context&);
void varying_entropy(const VaryingEntropy&, Context&);
void varying_topk(const VaryingTopk&, Context&);
void varying_paths_backward(const VaryingPathsBackward&, Context&);
void varying_sample(const VaryingSample&, Context&);

// crf_topk, with `filler` as the tag at the counted positions of a path that does not exist.
void best_paths(const CrfTopk&, int64_t filler, Context&, const View<4>& transitions = {});

}  // namespace seqlabel::cuda
