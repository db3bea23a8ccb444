// Branches, the convergence of a warp's lanes, and the barriers of a block.
#include "table.h"

namespace sass {
namespace {

void jump(Step& step, Mask lanes, const Lanes<Word>& targets) {
  step.warp.jump(lanes, targets);
  step.has_jumped = lanes != 0;
}

void branch(Step& step) { jump(step, step.lanes & step.predicate(0), step.read(1)); }

// Taken only if all active lanes would take it.
void branch_together(Step& step) {
  if ((step.lanes & step.predicate(0)) == step.warp.active) branch(step);
}

// BRA.DIV and BRA.CONV ask whether some lanes are elsewhere: any, or any of a mask.
template <bool IfDiverged, bool HasMask>
void branch_on_divergence(Step& step) {
  const Mask wanted = HasMask ? step.read(1)[first_lane(step.lanes)] : kAllLanes;
  const bool has_diverged = wanted & step.warp.alive & ~step.warp.active;
  if (has_diverged != IfDiverged) return;
  jump(step, step.lanes & step.predicate(0), step.read(1 + HasMask));
}

// To a register plus an offset, counted from the next instruction or from the kernel's start.
template <bool IsRelative>
void branch_indirectly(Step& step) {
  const Word origin = IsRelative ? (step.warp.pc + 1) * Instruction::kBytes : 0;
  const Word offset = origin + step.operand(1).value;
  jump(step, step.lanes, each([offset](Word a) { return a + offset; }, step.read(0)));
}

void end(Step& step) { step.warp.exit(step.lanes & step.predicate(0)); }

void trap(Step&) { throw Fault("a trap"); }

// BSSY notes in a register the lanes that will meet at a BSYNC, and BREAK takes some out.
void expect_lanes(Step& step) { step.write(0, broadcast(step.lanes)); }

void leave_lanes(Step& step) {
  step.warp.stop_awaiting(step.lanes & step.predicate(0), step.operand(1).index);
}

void await_lanes(Step& step) { step.warp.converge(step.lanes, step.read(0), step.warp.pc); }

// Lanes may meet at different instructions of this kind.
template <bool HasMask>
void synchronise_warp(Step& step) {
  constexpr Word kAnywhere = ~Word{0};
  step.warp.converge(step.lanes, HasMask ? step.read(0) : broadcast(kAllLanes), kAnywhere);
}

// BAR barrier, threads. With none it awaits the whole block. Two registers are one, with both.
int barrier_of(Step& step) {
  const int lane = first_lane(step.lanes);
  const Operand& second = step.operand(1);
  const Word barrier = step.read(0)[lane] % Block::kBarriers;
  const bool is_packed = step.operand(0).kind == Operand::reg && second.kind == Operand::reg;
  const Word threads = step.read(1)[lane] >> (is_packed ? 16 : 0);
  if (threads % kLanes) throw Fault("a barrier for a part of a warp");
  step.warp.block.barriers[barrier].expected = threads / kLanes;
  return barrier;
}

void wait_at_barrier(Step& step) { step.warp.wait_at_barrier(step.lanes, barrier_of(step)); }

void arrive_at_barrier(Step& step) {
  if (step.lanes != step.warp.alive) throw Fault("a part of a warp arrives at a barrier");
  step.warp.block.arrive(barrier_of(step));
}

// BAR.RED barrier, threads, p. B2R then reads the result.
template <Tally How>
void vote_at_barrier(Step& step) {
  const int barrier = barrier_of(step);
  Votes& votes = step.warp.block.barriers[barrier].votes;
  votes.tally = How;
  votes.in_favour += std::popcount(step.lanes & step.predicate(2));
  votes.against += std::popcount(step.lanes & ~step.predicate(2));
  step.warp.wait_at_barrier(step.lanes, barrier);
}

void read_votes(Step& step) {
  const Votes& votes = step.warp.votes;
  const bool passes = votes.tally == Tally::all ? votes.against == 0 : votes.in_favour > 0;
  step.write(0, broadcast<Word>(votes.tally == Tally::count ? votes.in_favour : passes));
  step.write_predicate(1, passes ? kAllLanes : 0);
}

const std::string kDefer = "DEFER_BLOCKING", kVote = "bits number? pred";

}  // namespace

const Table kControl = {
    {"BRA", "", "pred? number", Unit::control, branch},
    {"BRA.U", "", "pred? number", Unit::control, branch_together},
    {"BRA.DIV", "", "pred? number", Unit::control, branch_on_divergence<true, false>},
    {"BRA.DIV", "", "pred? int number", Unit::control, branch_on_divergence<true, true>},
    {"BRA.CONV", "", "pred? number", Unit::control, branch_on_divergence<false, false>},
    {"BRA.CONV", "", "pred? int number", Unit::control, branch_on_divergence<false, true>},
    {"BRX", "", "reg number", Unit::control, branch_indirectly<true>},
    {"BRXU", "", "reg number", Unit::control, branch_indirectly<true>},
    // The caller has put the way back in a register.
    {"CALL.REL.NOINC", "", "pred? number", Unit::control, branch},
    {"RET.REL.NODEC", "", "reg number", Unit::control, branch_indirectly<false>},
    {"EXIT", "", "pred?", Unit::control, end},
    {"BPT.TRAP", "", "number", Unit::none, trap},
    {"BSSY", "", "reg number", Unit::none, expect_lanes},
    {"BREAK", "", "pred? reg", Unit::control, leave_lanes},
    {"BSYNC", "", "reg", Unit::control, await_lanes},
    {"WARPSYNC", "", "bits", Unit::control, synchronise_warp<true>},
    {"WARPSYNC.ALL", "", "", Unit::control, synchronise_warp<false>},
    {"WARPSYNC.COLLECTIVE", "", "reg number", Unit::control, synchronise_warp<true>},
    {"WARPSYNC.COLLECTIVE.ALL", "", "number", Unit::control, synchronise_warp<false>},
    {"ENDCOLLECTIVE", "", "", Unit::none, nothing},
    {"BAR.SYNC", kDefer, "bits bits?", Unit::control, wait_at_barrier},
    {"BAR.ARV", "", "bits bits", Unit::control, arrive_at_barrier},
    {"BAR.RED.OR", kDefer, kVote, Unit::control, vote_at_barrier<Tally::any>},
    {"BAR.RED.AND", kDefer, kVote, Unit::control, vote_at_barrier<Tally::all>},
    {"BAR.RED.POPC", kDefer, kVote, Unit::control, vote_at_barrier<Tally::count>},
    {"B2R.RESULT", "", "reg pred?", Unit::none, read_votes},
    {"NOP", "", "", Unit::none, nothing},
    {"NANOSLEEP", "WARP", "bits", Unit::none, nothing},
    {"YIELD", "", "", Unit::none, nothing},
};

}  // namespace sass
