// A kernel's machine code, decoded once so that running it handles no text.
#pragma once

#include <bitset>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "lanes.h"

namespace sass {

// What the interpreter does not know, or what would stop a card.
struct Fault : std::runtime_error {
  using runtime_error::runtime_error;
};

// Registers of every kind share one array, in which a uniform register has its value in each lane.
// RZ and URZ are four zeros, since an operand may be that wide.
constexpr int kFirstUniform = 0, kFirstConvergence = 64, kZero = 80, kFirstRegister = 84;
// So do the predicates. PT and UPT are one.
constexpr int kTrue = 7, kFirstUniformPredicate = 8, kPredicates = 15;

struct Operand {
  enum Kind : uint8_t {
    predicate,  // P0, UP0
    reg,        // R0, UR0, B0
    integer,    // 0x10
    real,       // 0.5, +INF
    constant,   // c[0x0][R0+0x10]
    address,    // [R0.X4+UR4+0x10]
    special,    // SR_TID.X, PR
  };

  Kind kind = predicate;
  bool is_uniform = false;
  bool negated = false;    // -R0
  bool inverted = false;   // ~R0, !P0
  bool absolute = false;   // |R0|
  bool is_part = false;    // R0.B1, R0.H1_H1
  bool is_narrow = false;  // [R0.U32+UR4]
  uint8_t shift = 0;       // in bits: where the part begins, or the scale of [R0.X4]
  uint8_t bank = 0;
  uint8_t uniform_index = kZero;  // of an address or a constant
  uint16_t index = kTrue;         // among the registers or the predicates
  int64_t value = 0;              // an integer, an offset, a real's upper 32 bits, or a Special
};

// Launches have one dimension and no clusters, so many are zero.
enum class Special { thread, block, lane, lanes_below, shared_window, predicates, zero };

// The modifiers that a handler may ask about. The table of instructions says where each is allowed.
constexpr std::string_view kFlags[] = {"ALL", "CEIL",   "D2",    "D4",  "D8", "EX",  "FLOOR",
                                       "FTZ", "HI",     "M2",    "M4",  "M8", "OR",  "PAND",
                                       "SAT", "STRONG", "TRUNC", "U32", "W",  "XOR", "128"};

// Lets `has("FTZ")` be one test of a bit, and a name that is not listed an error at compile time.
struct Flag {
  consteval Flag(const char* name) {
    while (kFlags[index] != name) ++index;
  }
  int index = 0;
};

// What an instruction occupies. The timing model needs no more of its meaning.
enum class Unit : uint8_t {
  none,
  control,  // all that changes which lanes run next
  logic,
  float32,
  multiplier,
  float64,
  float64_width,  // from float32 to float64, or back
  transcendental,
  memory,
  atomic,
  shuffle,
  constant,
  fence,
  invalidation,
  convergence_read,
};

// The compiler's orders to a card's scheduler, from the upper bits of an instruction.
struct Control {
  static constexpr int kScoreboards = 6;  // any larger number stands for none

  uint8_t stall;
  uint8_t written;  // the scoreboard that is held until the result is there
  uint8_t read;     // and until the operands have been read
  uint8_t awaited;  // a bit for each scoreboard
};

class Step;

struct Instruction {
  static constexpr int kBytes = 16, kMostOperands = 8;

  bool has(Flag flag) const { return flags[flag.index]; }

  void (*handler)(Step&);
  std::bitset<std::size(kFlags)> flags;
  Unit unit;
  Control control;
  bool is_uniform;     // UIADD3 for IADD3, and so on
  uint8_t comparison;  // a bit for each outcome that it accepts: less, equal, greater, unordered
  int rounding;        // for fesetround
  Operand guard;
  Operand operands[kMostOperands];  // in the places that the table gives them
  std::string text;
};

struct Kernel {
  static constexpr int kBanks = 4;
  struct Parameter {
    int size, offset;
  };

  std::string label;
  int registers, stack_bytes, shared_bytes;
  std::vector<Parameter> parameters;
  std::vector<char> constants[kBanks];
  std::vector<Instruction> code;
};

// From the text of listing.py. Throws a fault that lists the unknown instructions, if it has any.
Kernel decode(const std::string& listing);

}  // namespace sass
