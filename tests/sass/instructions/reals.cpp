// Arithmetic on floats and doubles. The scheduler has set the host's rounding mode.
#include <functional>

#include "comparison.h"
#include "table.h"

namespace sass {
namespace {

template <class T>
void add(Step& step) {
  step.write(0, each(std::plus<T>(), step.read<T>(1), step.read<T>(2)));
}

// A modifier from .D8 to .M8 scales the first factor.
template <class T>
void multiply(Step& step) {
  const int up = step.has("M2") + 2 * step.has("M4") + 3 * step.has("M8");
  const int down = step.has("D2") + 2 * step.has("D4") + 3 * step.has("D8");
  const T scale = T(8 << up >> down) / 8;
  step.write(0,
             each([scale](T a, T b) { return a * scale * b; }, step.read<T>(1), step.read<T>(2)));
}

template <class T>
void multiply_add(Step& step) {
  const auto fused = [](T a, T b, T c) { return std::fma(a, b, c); };
  step.write(0, each(fused, step.read<T>(1), step.read<T>(2), step.read<T>(3)));
}

// The least where the predicate holds, and the greatest elsewhere. It passes over NaN.
void extreme(Step& step) {
  const auto pick = [](float a, float b, Word least) {
    return (b != b) | ((a == a) & (Word{a < b} == least)) ? a : b;
  };
  step.write(0, each(pick, step.read<float>(1), step.read<float>(2), ones_in(step.predicate(3))));
}

template <class T>
void set_if(Step& step) {
  const Mask holds = compare(step, step.read<T>(2), step.read<T>(3));
  set_predicates(step, holds, ~holds);
}

void one_if(Step& step) {
  const Mask holds = compare(step, step.read<float>(1), step.read<float>(2));
  step.write(0, convert<float>(ones_in(combine(step, holds, step.predicate(3)))));
}

// DSETP.MIN and .MAX say whether to take the first, and whether both are NaN.
template <class Beats>
void set_if_extreme(Step& step) {
  const Lanes<double> left = step.read<double>(2), right = step.read<double>(3);
  const auto is_nan = [](double a) { return a != a; };
  const Mask left_nan = where(is_nan, left), right_nan = where(is_nan, right);
  set_predicates(step, where(Beats(), left, right) | (right_nan & ~left_nan), left_nan & right_nan);
}

// A card approximates these. Here they are as exact as the host's library.
template <float Function(float)>
void approximate(Step& step) {
  const auto flushed = [](float x) { return flush_denormal(x); };
  Lanes<float> values = each(flushed, step.read<float>(1));
  for_lanes(step.lanes, [&](int lane) { values[lane] = Function(values[lane]); });
  step.write(0, each(flushed, values));
}

float reciprocal(float x) { return 1 / x; }
float reciprocal_root(float x) { return 1 / std::sqrt(x); }

// From the upper word of a double to that of the result.
void reciprocal_of_upper_word(Step& step) {
  const auto upper = [](float word) -> Word {
    const double x = std::bit_cast<double>(Wide{std::bit_cast<Word>(word)} << 32);
    return std::bit_cast<Wide>(1 / x) >> 32;
  };
  step.write(0, each(upper, step.read<float>(1)));
}

// Whether a division must take its slow path. That is always right, so this errs towards it.
void check_division(Step& step) {
  const auto is_extreme = [](float x) {
    return !(std::abs(x) > 0x1p-60f && std::abs(x) < 0x1p60f);
  };
  step.write_predicate(
      0, where(is_extreme, step.read<float>(1)) | where(is_extreme, step.read<float>(2)));
}

const std::string kRounding = "RM RP RZ", kFloat = kRounding + " FTZ SAT";
const std::string kRelations = "LT EQ LE GT NE GE NUM NAN LTU EQU LEU GTU NEU GEU AND OR XOR";
const std::string kSet = "pred pred real real pred";

}  // namespace

const Table kReals = {
    {"FADD", kFloat, "reg real real", Unit::float32, add<float>},
    {"FMUL", kFloat + " D2 D4 D8 M2 M4 M8", "reg real real", Unit::float32, multiply<float>},
    {"FFMA", kFloat, "reg real real real", Unit::float32, multiply_add<float>},
    {"DADD", kRounding, "reg real real", Unit::float64, add<double>},
    {"DMUL", kRounding, "reg real real", Unit::float64, multiply<double>},
    {"DFMA", kRounding, "reg real real real", Unit::float64, multiply_add<double>},
    {"FMNMX", "FTZ", "reg real real pred", Unit::logic, extreme},
    {"FSETP", kRelations + " FTZ", kSet, Unit::logic, set_if<float>},
    {"FSET.BF", kRelations + " FTZ", "reg real real pred", Unit::logic, one_if},
    {"DSETP", kRelations, kSet, Unit::float64, set_if<double>},
    {"DSETP.MIN", "AND OR", kSet, Unit::float64, set_if_extreme<std::less<double>>},
    {"DSETP.MAX", "AND OR", kSet, Unit::float64, set_if_extreme<std::greater<double>>},
    {"MUFU.EX2", "", "reg real", Unit::transcendental, approximate<exp2f>},
    {"MUFU.LG2", "", "reg real", Unit::transcendental, approximate<log2f>},
    {"MUFU.RCP", "", "reg real", Unit::transcendental, approximate<reciprocal>},
    {"MUFU.RSQ", "", "reg real", Unit::transcendental, approximate<reciprocal_root>},
    {"MUFU.SQRT", "", "reg real", Unit::transcendental, approximate<sqrtf>},
    {"MUFU.RCP64H", "", "reg real", Unit::transcendental, reciprocal_of_upper_word},
    {"FCHK", "", "pred real real", Unit::transcendental, check_division},
};

}  // namespace sass
