// Instructions that move bits between registers, predicates and constants.
#include "table.h"

namespace sass {
namespace {

void move(Step& step) { step.write(0, step.read(1)); }

void move_to_uniform(Step& step) { step.write(0, broadcast(step.read(1)[first_lane(step.lanes)])); }

void move_and_clear(Step& step) {
  step.write(0, step.read(1));
  step.write(1, broadcast<Word>(0));
}

// HFMA2 d, -RZ, RZ, high, low is how the compiler loads a number on the multiplier.
void move_halves(Step& step) {
  if (step.operand(1).index != kZero) throw Fault("unknown arithmetic on halves");
  step.write(0, step.read(3));
}

template <class T>
void load_constant(Step& step) {
  step.write(0, step.constants<T>(step.operand(1)));
}

template <class T>
void choose(Step& step) {
  const auto bits = [&](int place) { return reinterpret<Word>(step.read<T>(place)); };
  step.write(0, select(step.predicate(3), bits(1), bits(2)));
}

Lanes<Word> special(const Step& step) {
  switch (static_cast<Special>(step.operand(1).value)) {
    case Special::thread:
      return each([&](Word lane) { return step.warp.index * kLanes + lane; }, kLaneIndex);
    case Special::block:
      return broadcast<Word>(step.warp.block.index);
    case Special::lane:
      return kLaneIndex;
    case Special::lanes_below:
      return each([](Word lane) { return (Word{1} << lane) - 1; }, kLaneIndex);
    case Special::shared_window:
      return broadcast<Word>(kSharedWindow >> 32);
    default:
      return broadcast<Word>(0);
  }
}

template <class T>
void read_special(Step& step) {
  step.write(0, convert<T>(special(step)));
}

// P2R d, PR, a, chosen: puts the chosen predicates into a byte of a.
template <int Byte>
void pack_predicates(Step& step) {
  Lanes<Word> result = step.read(2);
  for_lanes(step.operand(3).value & ((1 << kTrue) - 1), [&](int predicate) {
    const int bit = 8 * Byte + predicate;
    result = each([bit](Word old, Word holds) { return (old & ~(1u << bit)) | holds << bit; },
                  result, ones_in(step.warp.predicates[predicate]));
  });
  step.write(0, result);
}

// R2P PR, a, chosen
void unpack_predicates(Step& step) {
  for_lanes(step.operand(2).value & ((1 << kTrue) - 1), [&](int predicate) {
    const int bit = step.operand(1).shift + predicate;
    const Mask holds = where([bit](Word a) -> bool { return a >> bit & 1; }, step.read(1));
    Mask& kept = step.warp.predicates[predicate];
    kept = (kept & ~step.lanes) | (holds & step.lanes);
  });
}

}  // namespace

const Table kMoves = {
    {"MOV", "", "reg bits", Unit::logic, move},
    {"R2UR", "", "reg reg", Unit::none, move_to_uniform},
    {"BMOV.32.CLEAR", "", "reg reg", Unit::convergence_read, move_and_clear},
    {"BMOV.32", "", "reg reg", Unit::none, move},
    {"HFMA2", "MMA", "reg half zero number number", Unit::float32, move_halves},
    {"LDC", "", "reg const", Unit::constant, load_constant<Word>},
    {"LDC.64", "", "reg const", Unit::constant, load_constant<Wide>},
    {"LDC.U8", "", "reg const", Unit::constant, load_constant<uint8_t>},
    {"LDC.S8", "", "reg const", Unit::constant, load_constant<int8_t>},
    {"LDC.U16", "", "reg const", Unit::constant, load_constant<uint16_t>},
    {"LDC.S16", "", "reg const", Unit::constant, load_constant<int16_t>},
    {"SEL", "", "reg bits bits pred", Unit::logic, choose<Word>},
    {"FSEL", "FTZ", "reg real real pred", Unit::logic, choose<float>},
    {"S2R", "", "reg special", Unit::none, read_special<Word>},
    {"S2UR", "", "reg special", Unit::none, read_special<Word>},
    {"CS2R.32", "", "reg special", Unit::none, read_special<Word>},
    {"CS2R", "", "reg special", Unit::none, read_special<Wide>},
    {"P2R", "", "reg PR reg number", Unit::none, pack_predicates<0>},
    {"P2R.B1", "", "reg PR reg number", Unit::none, pack_predicates<1>},
    {"P2R.B2", "", "reg PR reg number", Unit::none, pack_predicates<2>},
    {"P2R.B3", "", "reg PR reg number", Unit::none, pack_predicates<3>},
    {"R2P", "", "PR part number", Unit::none, unpack_predicates},
};

}  // namespace sass
