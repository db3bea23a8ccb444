// The k best paths, in float64 with a block per sequence.
//
// Each tag keeps the scores of the k best paths that end in it, best first. A warp makes a tag's
// next list by merging the K lists before it: its lanes hold a cursor into each, and k times over
// it takes the best head. A pointer is the entry's index, tag * k + rank, in the lists before.
#include "../kernels.cuh"
#include "best.cuh"
#include "scratch.cuh"
#include "totals.cuh"

namespace seqlabel::cuda {
namespace {

constexpr int kMostThreads = 1024;

struct Ranking {
  Staged staged;
  View<3> tags;
  View<2> scores;  // optional
  int64_t filler;
  int k;
  View<4> transitions;        // optional: for each position, with only the constraints staged
  int* pointers = nullptr;    // (blocks, T, K, k)
  int* last_steps = nullptr;  // (blocks, k): the pointers of the finished paths
  double* lists = nullptr;    // (blocks, 2, K, k)
  double* cursors = nullptr;  // (blocks, warps, K), as float64 so that they fit in Scratch
};

class Search {
 public:
  SEQLABEL_DEVICE explicit Search(const Ranking& ranking)
      : ranking_(ranking), staged_(ranking.staged), k_(ranking.k), entries_(staged_.num_tags * k_) {
    const int64_t block = blockIdx.x, cursors = int64_t{warp_.per_block()} * staged_.num_tags;
    Scratch scratch;
    lists_ = scratch.take(2 * int64_t{entries_}, ranking.lists + block * 2 * entries_);
    next_ = lists_ + entries_;
    cursors_ = scratch.take(cursors, ranking.cursors + block * cursors) +
               staged_.cell(warp_.index_in_block(), 0);
  }

  SEQLABEL_DEVICE void run(int64_t b) {
    Extent extent = staged_.survey(b, whole_block());
    const bool live = !extent.empty() && !extent.undefined;
    undefined_ = extent.undefined;
    int* last_steps = ranking_.last_steps + int64_t{blockIdx.x} * k_;
    double shift = 0;
    for (int t = extent.first; t <= extent.last && live; ++t) {
      if (staged_.positions_of(b)[t].tag == kDropped) continue;
      shift += staged_.positions_of(b)[t].shift;
      __syncthreads();
      t == extent.first ? begin(b, t) : extend(b, t);
      exchange_vectors(lists_, next_);
    }
    __syncthreads();
    if (live && warp_.index_in_block() == 0) {
      merge([&](int i) { return staged_.parameter(staged_.end_row(), i); }, shift, next_,
            last_steps);
    }
    extent.undefined = __syncthreads_or(undefined_);
    for (int rank = threadIdx.x; rank < k_; rank += blockDim.x) {
      const double score = extent.undefined ? kNan : live ? next_[rank] : rank ? -kInfinity : 0;
      if (ranking_.scores) store(score, ranking_.scores, rank, b);
      write_path(b, rank, score, live ? last_steps[rank] : 0);
    }
  }

 private:
  SEQLABEL_DEVICE int* pointers(int t) const {
    return ranking_.pointers + (int64_t{blockIdx.x} * staged_.length + t) * entries_;
  }

  SEQLABEL_DEVICE void begin(int64_t b, int t) const {
#pragma unroll 1
    for (int entry = threadIdx.x; entry < entries_; entry += blockDim.x) {
      const int j = entry / k_;
      const double start = staged_.parameter(staged_.start_row(), j);
      next_[entry] = entry == j * k_ ? start + staged_.centred_emission(b, t, j) : -kInfinity;
      pointers(t)[entry] = 0;
    }
  }

  SEQLABEL_DEVICE void extend(int64_t b, int t) {
#pragma unroll 1
    for (int j = warp_.index_in_block(); j < staged_.num_tags; j += warp_.per_block()) {
      const auto move = [&](int i) {
        const double staged = staged_.parameter(i, j);
        if (!ranking_.transitions || staged != 0) return staged;
        const double given = load(ranking_.transitions, b, t - 1, i, j);
        undefined_ |= !(given < kInfinity);
        return given < kInfinity ? given : 0;
      };
      merge(move, staged_.centred_emission(b, t, j), next_ + j * k_, pointers(t) + j * k_);
    }
  }

  // The k best of lists[i][rank] + step(i), each plus `bonus`. No cursor reaches k
  // before the last round is over.
  template <class Step>
  SEQLABEL_DEVICE void merge(Step step, double bonus, double* scores, int* pointers) const {
    const int lane = warp_.rank();
    for (int i = lane; i < staged_.num_tags; i += kWarp) cursors_[i] = 0;
    int rank = 0;
    for (; rank < k_; ++rank) {
      Best<double> head = {-kInfinity, 0};
#pragma unroll 1
      for (int i = lane; i < staged_.num_tags; i += kWarp) {
        head.offer(lists_[i * k_ + int(cursors_[i])] + step(i), i);
      }
      head = head.across(warp_);
      if (head.score == -kInfinity) break;
      if (head.index % kWarp != lane) continue;
      scores[rank] = head.score + bonus;
      pointers[rank] = head.index * k_ + int(cursors_[head.index]++);
    }
    for (rank += lane; rank < k_; rank += kWarp) scores[rank] = -kInfinity, pointers[rank] = 0;
  }

  SEQLABEL_DEVICE void write_path(int64_t b, int rank, double score, int entry) const {
#pragma unroll 1
    for (int t = staged_.length - 1; t >= 0; --t) {
      int64_t& tag = ranking_.tags.at<int64_t>(rank, b, t);
      if (staged_.positions_of(b)[t].tag == kDropped) {
        tag = kIgnoredTag;
      } else if (isfinite(score)) {
        tag = entry / k_;
        entry = pointers(t)[entry];
      } else {
        tag = isnan(score) ? 0 : ranking_.filler;
      }
    }
  }

  const Ranking& ranking_;
  const Staged& staged_;
  const Team warp_ = {kWarp};
  const int k_, entries_;
  double *lists_, *next_, *cursors_;
  bool undefined_;
};

__global__ void __launch_bounds__(kMostThreads, 1)
    topk_kernel(const __grid_constant__ Ranking ranking) {
  Search search(ranking);
  for (int64_t b = blockIdx.x; b < ranking.staged.batch_size; b += gridDim.x) search.run(b);
}

}  // namespace

void best_paths(const CrfTopk& call, int64_t filler, Context& context, const View<4>& transitions) {
  const int64_t num_tags = call.chain.num_tags();
  const int k = at_most(call.tags.shape[0], kLargestIndex / num_tags, "paths at this many tags");
  if (k == 0) return;
  Workspace workspace;
  Ranking ranking = {Staged(call.chain), call.tags, call.scores, filler, k, transitions};
  Staged& staged = ranking.staged;
  if (transitions) staged.chain.transitions = {};
  staged.reserve(Needs::nothing, workspace);
  const int blocks = blocks_for_sequences(staged.batch_size, num_tags);
  const int threads = threads_for(num_tags * kWarp, kMostThreads);
  workspace.reserve(ranking.pointers, blocks, staged.length, num_tags, k);
  workspace.reserve(ranking.last_steps, blocks, k);
  workspace.reserve(ranking.lists, blocks, 2, num_tags, k);
  workspace.reserve(ranking.cursors, blocks, threads / kWarp, num_tags);
  workspace.allocate(context);

  staged.fill(context);
  launch(context, topk_kernel, blocks, threads, ranking);
}

void crf_topk(const CrfTopk& call, Context& context) { best_paths(call, kIgnoredTag, context); }

void varying_topk(const VaryingTopk& call, Context& context) {
  best_paths(call.topk, kIgnoredTag, context, call.transitions);
}

}  // namespace seqlabel::cuda
