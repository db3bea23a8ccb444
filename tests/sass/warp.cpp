#include "warp.h"

#include <algorithm>

namespace sass {

// Registers and memory begin as NaN, so that a read of what was never written shows.
constexpr Word kPoison = ~Word{0};
constexpr int kSpare = 1;  // an address is read as a pair of registers, even in [R0.U32+UR4]

Warp::Warp(Block& block, int index)
    : block(block),
      index(index),
      registers(kFirstRegister + block.kernel.registers + kSpare, broadcast(kPoison)),
      stacks(kLanes * block.kernel.stack_bytes, static_cast<char>(kPoison)) {
  std::fill(&registers[kFirstConvergence], &registers[kFirstRegister], broadcast(Word{0}));
  predicates[kTrue] = kAllLanes;
}

void Warp::set_aside(Word next) { pcs_ = select(active, broadcast(next), pcs_); }

void Warp::regroup() {
  const auto least_pc = [this](Mask lanes) {
    Word least = ~Word{0};
    for (const Word each : select(lanes, pcs_, broadcast(least)).values) {
      least = std::min(least, each);
    }
    return least;
  };
  const Mask runnable = alive & ~converging_ & ~at_barrier_;
  pc = least_pc(runnable);
  active = runnable & where([this](Word each) { return each == pc; }, pcs_);
  next_pc_ = active == runnable ? ~Word{0} : least_pc(runnable & ~active);
}

void Warp::jump(Mask lanes, const Lanes<Word>& byte_addresses) {
  const auto targets = each([](Word bytes) { return bytes / Instruction::kBytes; }, byte_addresses);
  pcs_ = select(lanes, targets, pcs_);
}

void Warp::exit(Mask lanes) {
  if (!lanes) return;
  alive &= ~lanes;
  release_converged();
  if (is_at_barrier()) block.arrive(barrier_);
  if (!alive) block.end_warp();
}

void Warp::converge(Mask lanes, const Lanes<Word>& awaited, Word meeting) {
  if (lanes == alive) return;
  converging_ |= lanes;
  awaited_ = select(lanes, awaited, awaited_);
  meetings_ = select(lanes, broadcast(meeting), meetings_);
  release_converged();
}

void Warp::stop_awaiting(Mask lanes, int convergence_register) {
  const auto without = [lanes](Word awaited) { return awaited & ~lanes; };
  registers[convergence_register] = each(without, registers[convergence_register]);
  for_lanes(converging_, [&](int lane) {
    const Operand& awaited = block.kernel.code[pcs_[lane] - 1].operands[0];
    if (awaited.index == convergence_register) awaited_[lane] &= ~lanes;
  });
  release_converged();
}

void Warp::release_converged() {
  for (Mask unseen = converging_; unseen;) {
    const int lane = first_lane(unseen);
    const Mask group = (awaited_[lane] & alive) | Mask{1} << lane;
    const auto is_here = [&](Word meeting) { return meeting == meetings_[lane]; };
    const Mask here = converging_ & where(is_here, meetings_);
    if (!(group & ~here)) converging_ &= ~group;
    unseen &= ~(group & here);
  }
}

void Warp::wait_at_barrier(Mask lanes, int barrier) {
  if (at_barrier_ && barrier != barrier_) throw Fault("a warp's lanes are at different barriers");
  at_barrier_ |= lanes;
  barrier_ = barrier;
  if (is_at_barrier()) block.arrive(barrier);
}

bool Warp::pass_barrier(int barrier, Votes result) {
  if (!is_at_barrier() || barrier != barrier_) return false;
  at_barrier_ = 0;
  votes = result;
  regroup();
  return true;
}

Block::Block(const Kernel& kernel, int index, int threads, int shared_bytes, int multiprocessor)
    : kernel(kernel),
      index(index),
      multiprocessor(multiprocessor),
      live_warps(threads / kLanes),
      shared(shared_bytes, static_cast<char>(kPoison)) {
  for (int warp = 0; warp < live_warps; ++warp) warps.emplace_back(*this, warp);
}

void Block::arrive(int barrier) {
  ++barriers[barrier].arrived;
  open_if_full(barrier);
}

void Block::end_warp() {
  --live_warps;
  for (int barrier = 0; barrier < kBarriers; ++barrier) open_if_full(barrier);
}

void Block::open_if_full(int index) {
  Barrier& barrier = barriers[index];
  const int expected = barrier.expected ? barrier.expected : live_warps;
  if (!barrier.arrived || barrier.arrived < expected) return;
  for (Warp& warp : warps) {
    if (warp.pass_barrier(index, barrier.votes)) woken.push_back(&warp);
  }
  barrier = {};
}

}  // namespace sass
