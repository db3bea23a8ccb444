#include "sequences.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace seqlabel {
namespace {

// Waking a thread and fetching what it wrote cost some tens of thousands of cycles on an idle
// machine, and a slice of the scheduler's time on a busy one.
constexpr double kCyclesPerTask = 200'000;

// Sorts the positions into counted and dropped: past the first dropped one without a branch, as
// holes are unpredictable.
template <class Counts>
int64_t partition_positions(int32_t* positions, int64_t padded_length, Counts counts) {
  int64_t counted = 0;
  for (; counted < padded_length && counts(counted); ++counted) {
    positions[counted] = static_cast<int32_t>(counted);
  }
  for (int64_t t = counted; t < padded_length; ++t) {
    positions[counted] = positions[padded_length - 1 - t + counted] = static_cast<int32_t>(t);
    counted += counts(t);
  }
  return counted;
}

int64_t find_positions(const Chain& chain, const View<2>& tags, int64_t b, int32_t* positions) {
  static constexpr uint8_t kOn = 1;
  const uint8_t* mask = chain.mask ? &chain.mask.at<uint8_t>(b) : &kOn;
  const int64_t mask_stride = chain.mask.strides[1], padded_length = chain.padded_length();
  const auto is_on = [=](int64_t t) { return mask[t * mask_stride] != 0; };
  if (!tags) return partition_positions(positions, padded_length, is_on);
  const int64_t* tag = &tags.at<int64_t>(b);
  const int64_t tag_stride = tags.strides[1];
  return partition_positions(positions, padded_length, [=](int64_t t) {
    return is_on(t) & (tag[t * tag_stride] != kIgnoredTag);
  });
}

void gather_tags(const View<2>& tags, int64_t num_tags, Sequence& sequence, int32_t* out) {
  const int64_t* row = &tags.at<int64_t>(sequence.index);
  const int64_t stride = tags.strides[1];
  for (int64_t t = 0; t < sequence.length; ++t) {
    const int64_t tag = row[sequence.positions[t] * stride];
    if (tag < 0 || tag >= num_tags) {
      throw_bad_tag(tag, sequence.index, sequence.positions[t], num_tags);
    }
    out[t] = static_cast<int32_t>(tag);
  }
  sequence.tags = out;
}

}  // namespace

Sequences close_up(const Chain& chain, const View<2>& tags, Context& context) {
  const int64_t B = chain.batch_size(), T = chain.padded_length();
  const Sequences sequences{context.allocate<Sequence>(B), B};
  int32_t* positions = context.allocate<int32_t>(B, T);
  int32_t* closed_tags = tags ? context.allocate<int32_t>(B, T) : nullptr;
  for (int64_t b = 0; b < B; ++b, positions += T) {
    sequences[b] = {b, T ? find_positions(chain, tags, b, positions) : 0, positions, nullptr};
    if (tags && T) gather_tags(tags, chain.num_tags(), sequences[b], closed_tags + b * T);
  }
  return sequences;
}

int count_tasks(double cycles, int64_t pieces, Context& context) {
  const double worthwhile = std::min<double>(cycles / kCyclesPerTask, pieces);
  return worthwhile < 2 ? 1 : static_cast<int>(std::min<double>(worthwhile, context.threads()));
}

Schedule deal(Sequences sequences, double cost, Context& context) {
  std::sort(sequences.begin(), sequences.end(), [](const Sequence& a, const Sequence& b) {
    return a.length != b.length ? a.length > b.length : a.index < b.index;
  });
  const int tasks = count_tasks(cost * sequences.total_length(), sequences.count, context);
  Sequences* shares = context.allocate<Sequences>(tasks);
  if (tasks == 1) {
    shares[0] = sequences;
    return {1, shares};
  }
  // Back and forth along the tasks, which evens out both their counts and their lengths.
  const int64_t room = (sequences.count + tasks - 1) / tasks;
  Sequence* items = context.allocate<Sequence>(tasks, room);
  for (int task = 0; task < tasks; ++task) shares[task] = {items + task * room, 0};
  for (int64_t i = 0; i < sequences.count; ++i) {
    Sequences& share = shares[i / tasks % 2 ? tasks - 1 - i % tasks : i % tasks];
    share[share.count++] = sequences[i];
  }
  return {tasks, shares};
}

void throw_bad_span(int64_t sequence, int64_t start, int64_t stop, const Chain& chain) {
  using std::to_string;
  throw std::out_of_range("span (" + to_string(sequence) + ", " + to_string(start) + ", " +
                          to_string(stop) + ") is not a (sequence, start, stop) within " +
                          to_string(chain.batch_size()) + " sequences of length " +
                          to_string(chain.padded_length()));
}

void throw_bad_tag(int64_t tag, int64_t sequence, int64_t position, int64_t num_tags) {
  using std::to_string;
  const std::string place = sequence < 0 ? "" : "sequence " + to_string(sequence) + ", ";
  throw std::out_of_range("Target " + to_string(tag) + " is out of bounds. It is the tag at " +
                          place + "position " + to_string(position) + "; expected 0 to " +
                          to_string(num_tags - 1) +
                          ". Mask or ignore padding, or add tags to the model.");
}

}  // namespace seqlabel
