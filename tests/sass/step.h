// One instruction in one warp, as its handler sees it. Operands go by their place in the table.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>

#include "warp.h"

namespace sass {

inline float flush_denormal(float x) { return std::abs(x) < 0x1p-126f ? std::copysign(0.f, x) : x; }

class Step {
 public:
  explicit Step(Warp& warp)
      : warp(warp),
        instruction(warp.block.kernel.code.at(warp.pc)),
        lanes(warp.active & holds(instruction.guard)) {}

  bool has(Flag flag) const { return instruction.has(flag); }
  const Operand& operand(int place) const { return instruction.operands[place]; }

  // With its signs applied, and for a float with .FTZ too.
  template <class T = Word>
  SASS_INLINE Lanes<T> read(int place) const {
    const Operand& source = operand(place);
    using Bits = std::conditional_t<sizeof(T) == 8, Wide, Word>;
    Lanes<Bits> bits = unsigned_bits<Bits>(source);
    if constexpr (std::is_integral_v<T>) {
      const Bits flip = source.negated || source.inverted ? ~Bits{0} : 0, carry = source.negated;
      if (flip) bits = each([=](Bits x) { return (x ^ flip) + carry; }, bits);
      return convert<T>(bits);
    } else {
      constexpr Bits kSign = ~(~Bits{0} >> 1);
      const Bits keep = source.absolute ? ~kSign : ~Bits{0}, flip = source.negated ? kSign : 0;
      Lanes<T> values = each([=](Bits x) { return std::bit_cast<T>((x & keep) ^ flip); }, bits);
      if constexpr (std::is_same_v<T, float>) {
        if (has("FTZ")) values = each([](float x) { return flush_denormal(x); }, values);
      }
      return values;
    }
  }

  // Only in the executing lanes. A float gets .SAT and .FTZ, and a card's one NaN.
  template <class T>
  SASS_INLINE void write(int place, Lanes<T> values) {
    if constexpr (std::is_same_v<T, float>) {
      if (has("SAT")) values = each([](T x) { return x > 1 ? 1 : x > 0 ? x : 0; }, values);
      if (has("FTZ")) values = each([](T x) { return flush_denormal(x); }, values);
      write_word(place, 0,
                 each([](T x) { return x != x ? kNan : std::bit_cast<Word>(x); }, values));
    } else if constexpr (sizeof(T) == 8) {
      const Lanes<Wide> bits = reinterpret<Wide>(values);
      write_word(place, 0, convert<Word>(bits));
      write_word(place, 1, each([](Wide x) -> Word { return x >> 32; }, bits));
    } else {
      write_word(place, 0, convert<Word>(values));
    }
  }

  // A word of an operand that spans several registers, without its signs.
  SASS_INLINE const Lanes<Word>& word(int place, int word) const {
    return warp.registers[operand(place).index + word];
  }

  SASS_INLINE void write_word(int place, int word, const Lanes<Word>& values) {
    const Operand& target = operand(place);
    if (target.index == kZero) return;
    Lanes<Word>& kept = warp.registers[target.index + word];
    kept = lanes_of(target) == kAllLanes ? values : select(lanes, values, kept);
  }

  Mask predicate(int place) const { return holds(operand(place)); }

  void write_predicate(int place, Mask values) {
    const Operand& target = operand(place);
    if (target.index == kTrue) return;
    Mask& kept = warp.predicates[target.index];
    kept = (kept & ~lanes_of(target)) | (values & lanes_of(target));
  }

  // The registers and offset in an operand's brackets, added in 32 bits.
  SASS_INLINE Lanes<Word> offsets(const Operand& source) const {
    const Word base = warp.registers[source.uniform_index][0] + source.value;
    const int scale = source.shift;
    return each([=](Word x) { return (x << scale) + base; }, warp.registers[source.index]);
  }

  template <class T>
  Lanes<T> constants(const Operand& source) const {
    const std::vector<char>& bank = warp.block.kernel.constants[source.bank];
    const auto at = [&](Word offset) {
      if (offset + sizeof(T) > bank.size()) throw Fault("a constant is out of bounds");
      T value;
      std::memcpy(&value, &bank[offset], sizeof value);
      return value;
    };
    if (source.index == kZero) {
      return broadcast(at(warp.registers[source.uniform_index][0] + source.value));
    }
    const Lanes<Word> places = offsets(source);
    Lanes<T> values = {};
    for_lanes(lanes, [&](int lane) { values[lane] = at(places[lane]); });
    return values;
  }

  template <class Bits>
  SASS_INLINE Lanes<Bits> unsigned_bits(const Operand& source) const {
    if (source.kind == Operand::reg) [[likely]] {
      return registers_from<Bits>(source.index);
    }
    if (source.kind == Operand::constant) return constants<Bits>(source);
    const bool is_upper_half = source.kind == Operand::real && sizeof(Bits) == 8;
    return broadcast<Bits>(is_upper_half ? source.value << 32 : source.value);
  }

  template <class Bits>
  SASS_INLINE Lanes<Bits> registers_from(int index) const {
    const Lanes<Word>* first = &warp.registers[index];
    if constexpr (sizeof(Bits) == 4) {
      return *first;
    } else {
      return each([](Wide low, Wide high) { return high << 32 | low; }, first[0], first[1]);
    }
  }

  Warp& warp;
  const Instruction& instruction;
  const Mask lanes;  // that execute it: the active ones whose guard holds

  // What a handler leaves for the timing model.
  bool has_jumped = false;
  Access access;

 private:
  static constexpr Word kNan = 0x7fffffff;

  Mask holds(const Operand& condition) const {
    return warp.predicates[condition.index] ^ (condition.inverted ? kAllLanes : 0);
  }
  Mask lanes_of(const Operand& target) const { return target.is_uniform ? kAllLanes : lanes; }
};

}  // namespace sass
