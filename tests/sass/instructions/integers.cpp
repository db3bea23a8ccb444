// Arithmetic and logic on integers. With .X an instruction adds the carries in its last predicates.
#include <algorithm>
#include <functional>

#include "comparison.h"
#include "table.h"

namespace sass {
namespace {

SASS_INLINE Lanes<Word> unsigned_word(const Step& step, int place) {
  return step.unsigned_bits<Word>(step.operand(place));
}

// A word as an adder sees it, with the operand's sign: -a is ~a + 1, which carries if a is 0.
SASS_INLINE Lanes<Wide> addend(const Operand& operand, const Lanes<Word>& bits) {
  const Word flip = operand.negated || operand.inverted ? ~Word{0} : 0;
  const Wide one = operand.negated;
  return each([=](Word a) { return Wide{a ^ flip} + one; }, bits);
}

SASS_INLINE Lanes<Wide> addend(const Step& step, int place) {
  return addend(step.operand(place), unsigned_word(step, place));
}

SASS_INLINE Lanes<Wide> plus_carry(const Lanes<Wide>& sums, Mask carries) {
  return each(std::plus<Wide>(), sums, ones_in(carries));
}

SASS_INLINE Mask carries_of(const Lanes<Wide>& sums, Word at_least = 1) {
  return where([=](Wide sum) { return Word(sum >> 32) >= at_least; }, sums);
}

void add_two(Step& step) { step.write(0, each(std::plus<Word>(), step.read(1), step.read(2))); }

void add_three(Step& step) {
  const auto sum = [](Word a, Word b, Word c) { return a + b + c; };
  step.write(0, each(sum, step.read(1), step.read(2), step.read(3)));
}

// IADD3 d, carry, second carry, a, b, c
template <bool Extended>
void add_with_carries(Step& step) {
  const auto sum = [](Wide a, Wide b, Wide c) { return a + b + c; };
  Lanes<Wide> sums = each(sum, addend(step, 3), addend(step, 4), addend(step, 5));
  if (Extended) sums = plus_carry(plus_carry(sums, step.predicate(6)), step.predicate(7));
  step.write(0, convert<Word>(sums));
  if (step.operand(1).index != kTrue) step.write_predicate(1, carries_of(sums));
  if (step.operand(2).index != kTrue) step.write_predicate(2, carries_of(sums, 2));
}

template <bool Extended>
void multiply_add(Step& step) {
  const auto sum = [](Word a, Word b, Word c, Word carry) { return a * b + c + carry; };
  const Mask carries = Extended ? step.predicate(4) : 0;
  step.write(0, each(sum, step.read(1), step.read(2), step.read(3), ones_in(carries)));
}

// IMAD.WIDE d, carry, a, b, c: with 64 bits for the product and for c. IMAD.HI keeps the upper
// half.
template <bool Extended>
void multiply_add_wide(Step& step) {
  const auto is_signed = [](int32_t a, int32_t b) -> Wide { return int64_t{a} * b; };
  const Lanes<Wide> products = step.has("U32")
                                   ? each(std::multiplies<Wide>(), step.read(2), step.read(3))
                                   : each(is_signed, step.read(2), step.read(3));
  const Lanes<Wide> partial = each(std::plus<Wide>(), products, step.read<Wide>(4));
  const Lanes<Wide> sums = Extended ? plus_carry(partial, step.predicate(5)) : partial;
  if (step.has("HI")) {
    step.write(0, each([](Wide sum) -> Word { return sum >> 32; }, sums));
  } else {
    step.write(0, sums);
  }
  if (step.operand(1).index != kTrue) {
    step.write_predicate(1,
                         where(std::less(), partial, products) | where(std::less(), sums, partial));
  }
}

// LEA d, carry, a, b, ...: b plus one word of a shifted number, whose lower half is a.
SASS_INLINE void add_shifted(Step& step, const Lanes<Word>& shifted, Mask carries) {
  const auto sums = plus_carry(
      each(std::plus<Wide>(), addend(step.operand(2), shifted), addend(step, 3)), carries);
  step.write(0, convert<Word>(sums));
  if (step.operand(1).index != kTrue) step.write_predicate(1, carries_of(sums));
}

void add_shifted_low(Step& step) {
  const int shift = step.operand(4).value;
  add_shifted(step, each([=](Word a) { return a << shift; }, unsigned_word(step, 2)), 0);
}

template <bool Extended>
void add_shifted_high(Step& step) {
  const int shift = step.operand(5).value;
  const auto upper = [=](Wide a, Wide high) -> Word { return (high << 32 | a) << shift >> 32; };
  add_shifted(step, each(upper, unsigned_word(step, 2), step.read(4)),
              Extended ? step.predicate(6) : 0);
}

template <bool Extended>
void add_shifted_sign(Step& step) {
  const int shift = step.operand(4).value;
  const auto upper = [=](int32_t a) -> Word { return int64_t{a} << shift >> 32; };
  add_shifted(step, each(upper, unsigned_word(step, 2)), Extended ? step.predicate(5) : 0);
}

// In each bit: the bit of the table whose number is abc in binary.
SASS_INLINE Word look_up(Word table, Word a, Word b, Word c) {
  const auto entry = [table](int number) { return -(table >> number & 1); };
  const auto pick = [](Word by, Word one, Word zero) { return (by & one) | (~by & zero); };
  return pick(a, pick(b, pick(c, entry(7), entry(6)), pick(c, entry(5), entry(4))),
              pick(b, pick(c, entry(3), entry(2)), pick(c, entry(1), entry(0))));
}

// LOP3 is not zero, d, a, b, c, table, p
void logic(Step& step) {
  const Word table = step.operand(5).value;
  const auto result = each([table](Word a, Word b, Word c) { return look_up(table, a, b, c); },
                           step.read(2), step.read(3), step.read(4));
  step.write(1, result);
  if (step.operand(0).index == kTrue) return;
  const Mask is_set = where([](Word bits) { return bits != 0; }, result), p = step.predicate(6);
  step.write_predicate(0, step.has("PAND") ? is_set & p : is_set | p);
}

// PLOP3 p, q, a, b, c, table of p, table of q
void predicate_logic(Step& step) {
  const Mask a = step.predicate(2), b = step.predicate(3), c = step.predicate(4);
  step.write_predicate(0, look_up(step.operand(5).value, a, b, c));
  step.write_predicate(1, look_up(step.operand(6).value, a, b, c));
}

// SHF d, low, distance, high: one word of a shifted pair. T sets the sign and the longest distance,
// at which a distance stops, or with .W wraps.
template <class T, bool Left>
void funnel_shift(Step& step) {
  constexpr Word kBits = 8 * sizeof(T);
  const Word kept = step.has("W") ? kBits - 1 : ~Word{0};
  const int word = step.has("HI") ? 32 : 0;
  const auto shift = [=](Wide low, Word wanted, Wide high) -> Word {
    const Wide pair = high << 32 | low, distance = std::min(wanted & kept, Word{kBits});
    const Wide half = distance / 2, rest = distance - half;  // since C++ cannot shift by 64
    if (Left) return pair << half << rest >> word;
    return (std::is_signed_v<T> ? int64_t(pair) >> half >> rest : pair >> half >> rest) >> word;
  };
  step.write(0, each(shift, step.read(1), step.read(2), step.read(3)));
}

// With .EX these are the upper words, and the last predicate has the verdict of the lower ones.
template <class T>
void set_if(Step& step) {
  const Lanes<T> a = step.read<T>(2), b = step.read<T>(3);
  Mask holds = compare(step, a, b);
  if (step.has("EX")) {
    const Mask tied = where(std::equal_to(), a, b);
    holds = (holds & ~tied) | (step.predicate(5) & tied);
  }
  set_predicates(step, holds, ~holds);
}

// The least where the predicate holds, and the greatest elsewhere.
template <class T>
SASS_INLINE void write_extreme(Step& step, const Lanes<T>& left, int place) {
  const auto extreme = [](T a, T b, Word least) { return least ? std::min(a, b) : std::max(a, b); };
  step.write(0, each(extreme, left, step.read<T>(place), ones_in(step.predicate(place + 1))));
}

template <class T>
void extreme(Step& step) {
  write_extreme(step, step.read<T>(1), 2);
}

template <class T>
void extreme_of_sum(Step& step) {
  write_extreme(step, convert<T>(each(std::plus<Word>(), step.read(1), step.read(2))), 3);
}

template <Word Function(Word)>
void unary(Step& step) {
  step.write(0, each([](Word a) { return Function(a); }, step.read(1)));
}

Word magnitude(Word a) { return int32_t(a) < 0 ? -a : a; }
Word count_ones(Word a) { return std::popcount(a); }
Word highest_one(Word a) { return 31 - std::countl_zero(a); }
Word leading_zeros(Word a) { return a ? std::countl_zero(a) : ~Word{0}; }
Word reversed(Word a) {
  a = (a & 0x55555555) << 1 | (a >> 1 & 0x55555555);
  a = (a & 0x33333333) << 2 | (a >> 2 & 0x33333333);
  return __builtin_bswap32((a & 0x0f0f0f0f) << 4 | (a >> 4 & 0x0f0f0f0f));
}

// PRMT d, a, selector, b: each digit picks a byte of b:a, or if it is 8 or more that byte's sign.
void permute(Step& step) {
  const auto permuted = [](Word a, Word selector, Word b) {
    const auto byte = [=](int place) -> Word {
      const Word digit = selector >> 4 * place;
      const Word picked = (digit & 4 ? b : a) >> 8 * (digit & 3) & 0xff;
      return (digit & 8 ? (picked >> 7) * 0xff : picked) << 8 * place;
    };
    return byte(0) | byte(1) | byte(2) | byte(3);
  };
  step.write(0, each(permuted, step.read(1), step.read(2), step.read(3)));
}

// SGXT d, a, bits: extends the lowest bits of a.
template <class T>
void extend(Step& step) {
  const auto extended = [](Word a, Word bits) -> T {
    const Word unused = 32 - std::min<Word>(bits, 32);
    return bits ? T(a << unused) >> unused : 0;
  };
  step.write(0, each(extended, step.read(1), step.read(2)));
}

const std::string kRelations = "LT EQ LE GT NE GE AND OR XOR";
const std::string kWide = "reg pred? bits bits int", kShift = "reg bits bits bits";

}  // namespace

const Table kIntegers = {
    {"VIADD", "", "reg int int", Unit::logic, add_two},
    {"IADD3", "", "reg int int int", Unit::logic, add_three},
    {"IADD3", "", "reg pred pred? int int int", Unit::logic, add_with_carries<false>},
    {"IADD3.X", "", "reg pred? pred? int int int pred pred", Unit::logic, add_with_carries<true>},
    // MOV, IADD and SHL only say what the operands amount to.
    {"IMAD", "MOV IADD SHL U32", "reg bits bits int", Unit::multiplier, multiply_add<false>},
    {"IMAD.X", "U32", "reg bits bits int pred", Unit::multiplier, multiply_add<true>},
    {"IMAD.WIDE", "U32", kWide, Unit::multiplier, multiply_add_wide<false>},
    {"IMAD.WIDE.X", "U32", kWide + " pred", Unit::multiplier, multiply_add_wide<true>},
    {"IMAD.HI", "U32", kWide, Unit::multiplier, multiply_add_wide<false>},
    {"LEA", "", "reg pred? int int number", Unit::logic, add_shifted_low},
    {"LEA.HI", "", "reg pred? int int bits number", Unit::logic, add_shifted_high<false>},
    {"LEA.HI.X", "", "reg pred? int int bits number pred", Unit::logic, add_shifted_high<true>},
    {"LEA.HI.SX32", "", "reg pred? int int number", Unit::logic, add_shifted_sign<false>},
    {"LEA.HI.X.SX32", "", "reg pred? int int number pred", Unit::logic, add_shifted_sign<true>},
    {"LOP3.LUT", "PAND", "pred? reg bits bits bits number pred", Unit::logic, logic},
    {"PLOP3.LUT", "", "pred pred pred pred pred number number", Unit::logic, predicate_logic},
    {"SHF.L.U32", "W HI", kShift, Unit::logic, funnel_shift<Word, true>},
    {"SHF.L.U64", "W HI", kShift, Unit::logic, funnel_shift<Wide, true>},
    {"SHF.R.U32", "W HI", kShift, Unit::logic, funnel_shift<Word, false>},
    {"SHF.R.S32", "W HI", kShift, Unit::logic, funnel_shift<int32_t, false>},
    {"SHF.R.U64", "W HI", kShift, Unit::logic, funnel_shift<Wide, false>},
    {"SHF.R.S64", "W HI", kShift, Unit::logic, funnel_shift<int64_t, false>},
    {"ISETP", kRelations + " EX", "pred pred bits bits pred pred?", Unit::logic, set_if<int32_t>},
    {"ISETP.U32", kRelations + " EX", "pred pred bits bits pred pred?", Unit::logic, set_if<Word>},
    {"IMNMX", "", "reg bits bits pred", Unit::logic, extreme<int32_t>},
    {"IMNMX.U32", "", "reg bits bits pred", Unit::logic, extreme<Word>},
    {"VIMNMX", "", "reg bits bits pred", Unit::logic, extreme<int32_t>},
    {"VIMNMX.U32", "", "reg bits bits pred", Unit::logic, extreme<Word>},
    {"VIADDMNMX", "", "reg int int bits pred", Unit::logic, extreme_of_sum<int32_t>},
    {"VIADDMNMX.U32", "", "reg int int bits pred", Unit::logic, extreme_of_sum<Word>},
    {"IABS", "", "reg bits", Unit::none, unary<magnitude>},
    {"POPC", "", "reg int", Unit::transcendental, unary<count_ones>},
    {"FLO.U32", "", "reg int", Unit::transcendental, unary<highest_one>},
    {"FLO.U32.SH", "", "reg int", Unit::transcendental, unary<leading_zeros>},
    {"BREV", "", "reg bits", Unit::transcendental, unary<reversed>},
    {"PRMT", "", "reg bits bits bits", Unit::logic, permute},
    {"SGXT", "", "reg bits bits", Unit::none, extend<int32_t>},
    {"SGXT.U32", "", "reg bits bits", Unit::none, extend<Word>},
};

}  // namespace sass
