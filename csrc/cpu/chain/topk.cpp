// The k best paths, as branches off Viterbi's trellis.
#include "../kernels.h"
#include "ranking.h"
#include "trellis.h"

namespace seqlabel::SEQLABEL_ISA {
namespace {

template <class Real>
void topk(const CrfTopk& call, Context& context) {
  for_each_trellis<Real>(call.chain, /*needs_columns=*/true, context,
                         [&](const Trellis<Real>& trellis, int64_t longest) {
                           return Ranking<Real, Trellis<Real>>(call, trellis, longest, context);
                         });
}

}  // namespace

void crf_topk(const CrfTopk& call, Context& context) {
  call.chain.is_float64() ? topk<double>(call, context) : topk<float>(call, context);
}

}  // namespace seqlabel::SEQLABEL_ISA
