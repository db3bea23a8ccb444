// What tagging needs beside the tables, the recurrent layer and the CRF. CPU only, in float32.
#pragma once

#include "../operations.h"

namespace seqlabel {

// output = input @ weight^T + bias. All but the weight are contiguous in their last axis.
struct Linear {
  View<2> input;   // (N, I)
  View<2> weight;  // (K, I)
  View<1> bias;    // (K)
  View<2> output;  // (N, K)
};

// How tags mark spans, in any scheme.
struct SpanRules {
  const int32_t* types;  // (K): the type of span that each tag belongs to, or -1 for none
  const bool* joins;     // (K, K): whether two neighbouring tags lie in one span
};

// The spans of a path in each sequence, and the probability of each: that its tags are the path's
// or, if `exact`, that just its positions form a span of its type. Every sequence is possible and
// not empty. The outputs arrive as zeros, and are written at each span's first position.
struct CrfEntities {
  Chain chain;
  View<2> tags;       // (B, T) int64; kIgnoredTag drops a position
  View<3> marginals;  // (B, T, K)
  SpanRules rules;
  bool exact;
  View<2> sizes;          // (B, T) int64, in counted positions
  View<2> probabilities;  // (B, T)
};

}  // namespace seqlabel
