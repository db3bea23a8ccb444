// The k best paths from one trellis, each further path at about the cost of a backtrace.
//
// Every path but the best branches off an earlier one, its parent: it shares the parent's tags
// after some position, takes a worse tag there, and the best tags before. What that loses is known
// from the trellis. So each path keeps its best unused branch at each position before its own, and
// the next path is the best branch of all. Among equals, paths are ordered by their tags from the
// last one on.
//
// A Trellis offers what trellis.h does: `best`, `column`, `predecessor`, `undefined` and `score`.
#pragma once

#include <algorithm>

#include "../sequences.h"
#include "choice.h"

namespace seqlabel::SEQLABEL_ISA {

template <class Real>
struct Branch {
  int32_t tag;  // the best that no path has taken here yet
  Real score;   // of taking it, or -inf
  Real best;    // of the path's own tag
};

template <class Real>
struct Path {
  int32_t* tags;           // followed by K
  Branch<Real>* branches;  // at the positions before `open`
  int64_t open;
  double regret;  // how far below the best path it scores
  int64_t next;   // the position of its best branch
  double next_regret;

  // The tags that the best branch has at `next` and after.
  int32_t next_tag(int64_t t) const { return t == next ? branches[t].tag : tags[t]; }
};

template <class Real, class Trellis>
class Ranking {
 public:
  Ranking(const CrfTopk& call, const Trellis& trellis, int64_t longest, Context& context)
      : trellis(trellis),
        call_(call),
        k_(call.tags.shape[0]),
        span_(longest + 1),
        paths_(context.allocate<Path<Real>>(k_)),
        heap_(context.allocate<Path<Real>*>(k_)),
        tags_(context.allocate<int32_t>(k_, span_)),
        branches_(context.allocate<Branch<Real>>(k_, span_)) {}

  void operator()(const Sequences& group) {
    for (row_ = 0; row_ < group.count; ++row_) {
      length_ = group[row_].length;
      int64_t found = 0;
      if (!trellis.undefined(row_)) {
        with_width<Real>(call_.chain.num_tags(), [&](auto width) { found = search(width); });
      }
      write(group[row_], found);
    }
  }

  Trellis trellis;

 private:
  // Returns how many paths it found.
  template <class Width>
  int64_t search(const Width width) {
    Path<Real>& best = start_path(0, length_, 0);
    best.tags[length_] = static_cast<int32_t>(width.num_tags);
    trace(width, best);
    if (length_ > 0 && best.branches[length_ - 1].best == -kInfinity) return 0;
    queued_ = 0;
    queue(best);

    int64_t found = 1;
    for (; found < k_ && queued_ > 0; ++found) {
      std::pop_heap(heap_, heap_ + queued_--, later());
      Path<Real>& parent = *heap_[queued_];
      const int64_t t = parent.next;
      Path<Real>& child = start_path(found, t, parent.next_regret);
      for (int64_t shared = t; shared <= length_; ++shared)
        child.tags[shared] = parent.next_tag(shared);
      trace(width, child);
      advance(width, parent, t);
      queue(parent);
      queue(child);
    }
    return found;
  }

  Path<Real>& start_path(int64_t rank, int64_t open, double regret) {
    return paths_[rank] = {tags_ + rank * span_, branches_ + rank * span_, open, regret};
  }

  template <class Width>
  void trace(const Width& width, Path<Real>& path) const {
    for (int64_t t = path.open - 1; t >= 0; --t) {
      const Choice<Real> choice = trellis.predecessor(width, row_, t, path.tags[t + 1]);
      path.tags[t] = choice.tag;
      path.branches[t] = {choice.tag, choice.score, choice.score};
    }
    // Apart from the loop above, in which each step waits for the last.
    for (int64_t t = 0; t < path.open; ++t) advance(width, path, t);
  }

  // Moves the branch at t on to the next best tag.
  template <class Width>
  SEQLABEL_INLINE void advance(const Width& width, Path<Real>& path, int64_t t) const {
    Branch<Real>& branch = path.branches[t];
    const Real *row = trellis.best(row_, t), *column = trellis.column(width, t, path.tags[t + 1]);
    const Choice<Real> choice = choose(width, [&](int64_t j) SEQLABEL_LAMBDA {
      const Vec<Real> scores = load(row + j) + load(column + j), never = splat<Real>(-kInfinity);
      const Vec<Real> below = scores < branch.score ? scores : never;
      const Vec<Real> up_to = scores <= branch.score ? scores : never;
      return lane_numbers<Real>() > static_cast<int32_t>(branch.tag - j) ? up_to : below;
    });
    branch.tag = choice.tag, branch.score = choice.score;
  }

  void queue(Path<Real>& path) {
    double least = kInfinity;
    for (int64_t t = 0; t < path.open; ++t) {
      const Branch<Real>& branch = path.branches[t];
      const double lost = static_cast<double>(branch.best) - branch.score;
      if (lost < least || (lost == least && branch.tag < path.tags[t])) least = lost, path.next = t;
    }
    if (least == kInfinity) return;
    path.next_regret = path.regret + least;
    heap_[queued_++] = &path;
    std::push_heap(heap_, heap_ + queued_, later());
  }

  auto later() const {
    return [length = length_](const Path<Real>* a, const Path<Real>* b) {
      if (a->next_regret != b->next_regret) return a->next_regret > b->next_regret;
      int64_t t = length - 1;
      while (t > 0 && a->next_tag(t) == b->next_tag(t)) --t;
      return a->next_tag(t) > b->next_tag(t);
    };
  }

  void write(const Sequence& sequence, int64_t found) const {
    const bool undefined = trellis.undefined(row_);
    const int64_t padded_length = call_.chain.padded_length();
    double score = kInfinity;
    for (int64_t rank = 0; rank < k_; ++rank) {
      const int32_t* tags = rank < found ? paths_[rank].tags : nullptr;
      // The search ranks by rounded scores, so the exact ones could rise by a hair.
      score = tags ? lesser(score, trellis.score(sequence, tags)) : undefined ? kNan : -kInfinity;
      write_number(score, call_.scores, rank, sequence.index);
      if (padded_length == 0) continue;
      write_path(sequence, tags, undefined ? 0 : kIgnoredTag,
                 &call_.tags.at<int64_t>(rank, sequence.index), padded_length);
    }
  }

  const CrfTopk& call_;
  const int64_t k_, span_;
  Path<Real>* paths_;
  Path<Real>** heap_;  // the paths that have a branch left, the best on top
  int32_t* tags_;
  Branch<Real>* branches_;
  int64_t row_ = 0, length_ = 0, queued_ = 0;  // of the sequence at hand
};

}  // namespace seqlabel::SEQLABEL_ISA
