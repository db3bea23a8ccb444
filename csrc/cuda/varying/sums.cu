// The sums over transitions for each position: losses, expectations and the entropy. The two sweeps
// of a sequence run side by side, in a block each. The gradient of a score is then its probability,
// less 1 on the gold path, or times how much more than others its paths gain.
#include "../chain/totals.cuh"
#include "../kernels.cuh"
#include "entries.cuh"
#include "sweep.cuh"

namespace seqlabel::cuda {
namespace {

constexpr int kThreads = Entries::kThreads;

struct Tables {
  double *forward = nullptr, *backward = nullptr;  // (B, T, K); the second only for gradients
  double* log_totals = nullptr;                    // (B, T): log Z as each position sees it
  // For an expectation, the gains that go with those three:
  double *pasts = nullptr, *futures = nullptr, *expected = nullptr;
  Extent* extents = nullptr;  // (B)
};

// What turns the centred log Z into the sequence's value: the shifts, or minus the gold score.
SEQLABEL_DEVICE double remainder_of(const Varying& chain, int64_t b, Extent extent) {
  const Staged& staged = chain.staged;
  const Position* positions = staged.positions_of(b);
  double total = 0;
#pragma unroll 1
  for (int t = threadIdx.x; t < staged.length; t += blockDim.x) {
    const int tag = positions[t].tag;
    if (tag == kDropped) continue;
    if (!staged.tags) {
      total += positions[t].shift;
      continue;
    }
    total -= staged.centred_emission(b, t, tag);
    total -= t == extent.first
                 ? staged.parameter(staged.start_row(), tag)
                 : chain.score(b, t, positions[staged.position_before(b, t)].tag, tag);
    if (t == extent.last) total -= staged.parameter(staged.end_row(), tag);
  }
  return whole_block().reduce(total, Sum());
}

__global__ void __launch_bounds__(kSweepThreads, 1)
    varying_sweeps_kernel(const __grid_constant__ Varying chain, const Tables tables,
                          double* values, const View<1> expectation) {
  const Staged& staged = chain.staged;
  const int ways = staged.gradient ? 2 : 1;
  for (int64_t item = blockIdx.x; item < staged.batch_size * ways; item += gridDim.x) {
    const int64_t b = item / ways;
    const bool forwards = item % ways == 0;
    const Extent extent = staged.survey(b, whole_block());
    double* table = forwards ? tables.forward : tables.backward;
    double *means = forwards ? tables.pasts : tables.futures, gain = 0;
    double value = extent.empty() ? 0 : chain.sweep<true>(b, extent, forwards, table, means, &gain);
    if (!forwards) continue;
    if (means) {
      if (staged.given_gains.is_entropy) gain = max(gain + value, 0.0);
      gain = isnan(value) ? value : value == -kInfinity ? 0 : gain;
      if (expectation && threadIdx.x == 0) store(gain, expectation, b);
    } else if (value > -kInfinity) {
      value += remainder_of(chain, b, extent);
      if (staged.tags) value = max(value, 0.0);
    } else if (staged.tags) {
      value = -value;
    }
    if (threadIdx.x == 0) values[b] = value, tables.extents[b] = extent;
  }
}

// A sequence's part in a gradient, which it has only if its value is finite.
SEQLABEL_DEVICE double part_of(const Reducer& reducer, double factor, int64_t b, double part) {
  const double value = reducer.values[b];
  return isnan(value)               ? value
         : fabs(value) == kInfinity ? 0
                                    : factor * reducer.upstream_of(b) * part;
}

// A team for each position. Dividing by its own total keeps the sweeps' roundings from adding up.
__global__ void __launch_bounds__(kThreads, 1)
    varying_emissions_kernel(const __grid_constant__ Varying chain, const Tables tables,
                             const __grid_constant__ Reducer reducer) {
  const Staged& staged = chain.staged;
  const Team team = chain.team;
  const double factor = reducer.factor();
  const int64_t count = staged.batch_size * staged.length;
  for (int64_t first = blockIdx.x * team.per_block(); first < count;
       first += gridDim.x * team.per_block()) {
    const int64_t index = first + team.index_in_block(), b = index / staged.length;
    const int t = static_cast<int>(index % staged.length);
    const int gold = index < count ? staged.positions[index].tag : kDropped;
    const int num_tags = gold == kDropped ? 0 : staged.num_tags;
    const auto through = [&](int j) {  // both tables hold the emission
      const double emission = shift_for(staged.centred_emission(b, t, j));
      return chain.row(tables.forward, b, t)[j] + (chain.row(tables.backward, b, t)[j] - emission);
    };
    const double log_total = chain.combine<true>(team, num_tags, through);
    if (num_tags && team.rank() == 0) tables.log_totals[index] = log_total;
    const auto gain = [&](int j) {
      return chain.row(tables.pasts, b, t)[j] +
             (chain.row(tables.futures, b, t)[j] - chain.tag_gain(b, t, j));
    };
    const double expected = tables.pasts ? chain.mean(team, num_tags, through, log_total, gain) : 0;
    if (tables.pasts && num_tags && team.rank() == 0) tables.expected[index] = expected;
#pragma unroll 1
    for (int j = team.rank(); j < num_tags; j += team.size) {
      double part = chain.exponential(through(j) - log_total) - (staged.tags && j == gold);
      if (tables.pasts && part != 0) part *= gain(j) - expected;
      store(part_of(reducer, factor, b, part), staged.gradient, b, t, j);
    }
  }
}

// The gradient of one move into position t.
SEQLABEL_DEVICE double move_part(const Varying& chain, const Tables& tables, int64_t b, int t,
                                 int i, int j) {
  const Staged& staged = chain.staged;
  const Position* positions = staged.positions_of(b);
  const int before = staged.position_before(b, t);
  const double paths = chain.row(tables.forward, b, before)[i] + chain.score(b, t, i, j) +
                       chain.row(tables.backward, b, t)[j];
  const bool is_gold = staged.tags && positions[before].tag == i && positions[t].tag == j;
  const int64_t index = b * staged.length + t;
  const double part = chain.exponential(paths - tables.log_totals[index]) - is_gold;
  if (!tables.pasts || part == 0) return part;
  return part * (chain.row(tables.pasts, b, before)[i] + chain.move_gain(b, t, i, j) +
                 chain.row(tables.futures, b, t)[j] - tables.expected[index]);
}

// The edges' gradients come last.
__global__ void __launch_bounds__(kThreads, 1)
    varying_parameters_kernel(const __grid_constant__ Varying chain, const Tables tables,
                              const __grid_constant__ Reducer reducer,
                              const __grid_constant__ Entries entries, const View<1> start,
                              const View<1> end) {
  const Staged& staged = chain.staged;
  const double factor = reducer.factor();
  entries.fill([&](int64_t b, int t, int i, int j) {
    if (t <= tables.extents[b].first || staged.positions_of(b)[t].tag == kDropped) return 0.0;
    return part_of(reducer, factor, b, move_part(chain, tables, b, t, i, j));
  });
  const int64_t K = staged.num_tags;
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x,
                threads = int64_t{gridDim.x} * kThreads;
  for (int64_t entry = thread; entry < 2 * K; entry += threads) {
    double total = 0;
#pragma unroll 1
    for (int64_t b = 0; b < staged.batch_size; ++b) {
      const Extent extent = tables.extents[b];
      if (!extent.empty())
        total += load(staged.gradient, b, entry < K ? extent.first : extent.last, entry % K);
    }
    if (entry < K) store(total, start, entry);
    if (entry >= K) store(total, end, entry - K);
  }
}

// With an `expectation`, `loss` gives only the gradients and their upstream.
void run_sums(Varying& chain, const CrfLoss& loss, const View<4>& gradient, Context& context,
              const View<1>* expectation = nullptr) {
  Staged& staged = chain.staged;
  staged.tags = loss.tags, staged.candidates = loss.candidates;
  staged.gradient = loss.gradients.emissions;
  const int64_t B = staged.batch_size, T = staged.length, K = staged.num_tags;

  Workspace workspace;
  Tables tables;
  double* values = nullptr;
  staged.reserve(Needs::nothing, workspace);
  workspace.reserve(values, B);
  workspace.reserve(tables.extents, B);
  workspace.reserve(tables.forward, B, T, K);
  if (staged.gradient)
    workspace.reserve(tables.backward, B, T, K), workspace.reserve(tables.log_totals, B, T);
  if (expectation) workspace.reserve(tables.pasts, B, T, K);
  if (expectation && staged.gradient) {
    workspace.reserve(tables.futures, B, T, K), workspace.reserve(tables.expected, B, T);
  }
  const Partials none({}, 0, workspace);
  workspace.allocate(context);
  staged.fill(context);

  const Reducer reducer(loss, staged, values);
  launch(context, varying_sweeps_kernel, blocks_for(staged.gradient ? 2 * B : B), chain.threads(),
         chain, tables, reducer.values, expectation ? *expectation : View<1>());
  if (staged.gradient) {
    const int blocks = blocks_for(divide_up(B * T, kThreads / chain.team.size));
    launch(context, varying_emissions_kernel, blocks, kThreads, chain, tables, reducer);
  }
  if (gradient) {
    const Entries entries(gradient, B, T);
    launch(context, varying_parameters_kernel, entries.blocks(), kThreads, chain, tables, reducer,
           entries, loss.gradients.start, loss.gradients.end);
  }
  write_totals(none, reducer, context);
}

void run_expectation(const VaryingExpectation& call, bool is_entropy, Context& context) {
  const CrfExpectation& expectation = call.expectation;
  Varying chain(expectation.chain, call.transitions);
  chain.staged.given_gains = {expectation.gains, {}, is_entropy};
  chain.pair_gains = call.pair_gains;
  CrfLoss loss = {expectation.chain};
  loss.sign = 1, loss.upstream = expectation.upstream, loss.gradients = expectation.gradients;
  run_sums(chain, loss, call.gradient, context, &expectation.result);
}

}  // namespace

void varying_loss(const VaryingLoss& call, Context& context) {
  Varying chain(call.loss.chain, call.transitions);
  run_sums(chain, call.loss, call.gradient, context);
}

void varying_expectation(const VaryingExpectation& call, Context& context) {
  run_expectation(call, false, context);
}

void varying_entropy(const VaryingEntropy& call, Context& context) {
  const auto& [chain, upstream, result, gradients] = call.entropy;
  const CrfExpectation expectation = {chain, {}, {}, upstream, result, gradients};
  run_expectation({expectation, call.transitions, {}, call.gradient}, true, context);
}

}  // namespace seqlabel::cuda
