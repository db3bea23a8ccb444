// The table of instructions. To add one, write its handler in the file of its family, add a row at
// the end of that file, and confirm its meaning with a kernel in probes.cu.
#pragma once

#include "../step.h"

namespace sass {

// An instruction takes the first row that it fits, and is unknown if it fits none. UIADD3 and the
// other instructions of the uniform datapath take the rows of their namesakes.
struct Row {
  // The opcode, and the modifiers that it must have, in this order.
  std::string name;
  // The others that it may have: those that the handler asks about, or that change no result.
  std::string modifiers;
  // The form of each operand, with `?` after one that may be left out, and is then PT or 0:
  //   reg      a register                     pred     a predicate, perhaps with !
  //   bits     a register, number or constant  int      the same, perhaps with - or ~
  //   real     the same, perhaps with - or ||  part     the same, perhaps with .B1 or .H1
  //   half     a register, such as -R0.H1_H1   zero     RZ
  //   number, const, address, special, PR      just that
  std::string operands;
  Unit unit;
  // Called only if some lane executes the instruction.
  void (*handler)(Step&);
};

// What several families use.
inline void nothing(Step&) {}
struct Least {
  auto operator()(auto a, auto b) const { return a < b ? a : b; }
};
struct Greatest {
  auto operator()(auto a, auto b) const { return a > b ? a : b; }
};

using Table = std::vector<Row>;
extern const Table kMoves, kIntegers, kReals, kConversions, kMemory, kCollectives, kControl;
constexpr const Table* kTables[] = {&kMoves,  &kIntegers,    &kReals,  &kConversions,
                                    &kMemory, &kCollectives, &kControl};

}  // namespace sass
