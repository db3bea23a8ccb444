// Conversions between integers and the four kinds of real. A name gives the result's type first.
#include <limits>

#include "table.h"

namespace sass {
namespace {

template <class To, class From>
void cast(Step& step) {
  step.write(0, convert<To>(step.read<From>(1)));
}

// From a byte or a half of a register.
template <class To, class From>
void cast_part(Step& step) {
  const int shift = step.operand(1).shift;
  step.write(0, each([=](Word a) -> To { return From(a >> shift); }, step.read(1)));
}

template <class T>
Lanes<T> whole(const Step& step) {
  const Lanes<T> values = step.read<T>(1);
  if (step.has("TRUNC")) return each([](T x) { return std::trunc(x); }, values);
  if (step.has("FLOOR")) return each([](T x) { return std::floor(x); }, values);
  if (step.has("CEIL")) return each([](T x) { return std::ceil(x); }, values);
  return each([](T x) { return std::nearbyint(x); }, values);
}

template <class T>
void round(Step& step) {
  step.write(0, whole<T>(step));
}

// It saturates. NaN gives 0 between 32-bit types, and otherwise the highest bit alone.
template <class To, class From>
void to_integer(Step& step) {
  constexpr To kLeast = std::numeric_limits<To>::min(), kMost = std::numeric_limits<To>::max();
  constexpr To kOfNan = sizeof(To) + sizeof(From) == 8 ? 0 : To(Wide{1} << (8 * sizeof(To) - 1));
  const auto saturated = [](From x) {
    return x != x ? kOfNan : x <= From(kLeast) ? kLeast : x >= From(kMost) ? kMost : To(x);
  };
  step.write(0, each(saturated, whole<From>(step)));
}

constexpr Word kNarrowNan = 0x7fff;

Word float16_of(float x) { return x != x ? kNarrowNan : std::bit_cast<uint16_t>(_Float16(x)); }

Word bfloat16_of(float x) {
  const Word bits = std::bit_cast<Word>(x);
  return x != x ? kNarrowNan : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // ties go to even
}

template <Word Narrow(float)>
void narrow(Step& step) {
  step.write(0, each([](float x) { return Narrow(x); }, step.read<float>(1)));
}

template <Word Narrow(float)>
void narrow_two(Step& step) {
  const auto pack = [](float high, float low) { return Narrow(high) << 16 | Narrow(low); };
  step.write(0, each(pack, step.read<float>(1), step.read<float>(2)));
}

Lanes<float> halves(const Step& step, int place) {
  const Operand& source = step.operand(place);
  const auto widen = [&](Word pair) {
    const float x = std::bit_cast<_Float16>(uint16_t(pair >> source.shift));
    const float size = source.absolute ? std::abs(x) : x;
    return source.negated ? -size : size;
  };
  return each(widen, step.word(place, 0));
}

// The compiler widens a float16 by adding -0 to it.
void add_halves(Step& step) {
  step.write(0, each([](float a, float b) { return a + b; }, halves(step, 1), halves(step, 2)));
}

const std::string kRounding = "RM RP RZ", kWhole = "TRUNC FLOOR CEIL";
const std::string kFromFloat = kWhole + " FTZ NTZ";

}  // namespace

const Table kConversions = {
    {"F2F.F64.F32", "", "reg real", Unit::float64_width, cast<double, float>},
    {"F2F.F32.F64", kRounding, "reg real", Unit::float64_width, cast<float, double>},
    {"F2F.F16.F32", "", "reg real", Unit::transcendental, narrow<float16_of>},
    {"F2F.BF16.F32", "", "reg real", Unit::transcendental, narrow<bfloat16_of>},
    {"F2FP.PACK_AB", "F16 F32", "reg real real", Unit::none, narrow_two<float16_of>},
    {"F2FP.BF16.PACK_AB", "F32", "reg real real", Unit::none, narrow_two<bfloat16_of>},
    {"HADD2.F32", "", "reg half half", Unit::none, add_halves},
    {"FRND", kWhole, "reg real", Unit::transcendental, round<float>},
    {"FRND.F64", kWhole, "reg real", Unit::transcendental, round<double>},
    {"F2I", kFromFloat, "reg real", Unit::transcendental, to_integer<int32_t, float>},
    {"F2I.U32", kFromFloat, "reg real", Unit::transcendental, to_integer<Word, float>},
    {"F2I.S64", kFromFloat, "reg real", Unit::transcendental, to_integer<int64_t, float>},
    {"F2I.U64", kFromFloat, "reg real", Unit::transcendental, to_integer<Wide, float>},
    {"F2I.F64", kWhole, "reg real", Unit::float64, to_integer<int32_t, double>},
    {"F2I.U32.F64", kWhole, "reg real", Unit::float64, to_integer<Word, double>},
    {"F2I.S64.F64", kWhole, "reg real", Unit::float64, to_integer<int64_t, double>},
    {"F2I.U64.F64", kWhole, "reg real", Unit::float64, to_integer<Wide, double>},
    {"I2F", kRounding, "reg bits", Unit::transcendental, cast<float, int32_t>},
    {"I2F.U32", kRounding, "reg bits", Unit::transcendental, cast<float, Word>},
    {"I2F.S64", kRounding, "reg bits", Unit::transcendental, cast<float, int64_t>},
    {"I2F.U64", kRounding, "reg bits", Unit::transcendental, cast<float, Wide>},
    {"I2F.S8", "", "reg part", Unit::transcendental, cast_part<float, int8_t>},
    {"I2F.U8", "", "reg part", Unit::transcendental, cast_part<float, uint8_t>},
    {"I2F.S16", "", "reg part", Unit::transcendental, cast_part<float, int16_t>},
    {"I2F.U16", "", "reg part", Unit::transcendental, cast_part<float, uint16_t>},
    {"I2F.F64", "", "reg bits", Unit::float64, cast<double, int32_t>},
    {"I2F.F64.S16", "", "reg part", Unit::float64, cast_part<double, int16_t>},
    {"I2F.F64.U16", "", "reg part", Unit::float64, cast_part<double, uint16_t>},
    {"I2F.F64.U32", "", "reg bits", Unit::float64, cast<double, Word>},
    {"I2F.F64.S64", kRounding, "reg bits", Unit::float64, cast<double, int64_t>},
    {"I2F.F64.U64", kRounding, "reg bits", Unit::float64, cast<double, Wide>},
    {"I2FP.F32.S32", "RZ", "reg bits", Unit::none, cast<float, int32_t>},
    {"I2FP.F32.U32", "RZ", "reg bits", Unit::none, cast<float, Word>},
};

}  // namespace sass
