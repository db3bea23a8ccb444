// Reads a listing, and finds each instruction's row in the table. It guesses at nothing.
#include <algorithm>
#include <cfenv>
#include <charconv>
#include <map>
#include <optional>
#include <sstream>

#include "instructions/table.h"

namespace sass {
namespace {

using Text = std::string_view;
using Words = std::vector<Text>;

Words split(Text text, Text separators) {
  Words words;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of(separators, start), text.size());
    if (end > start) words.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return words;
}

bool take_prefix(Text& text, Text prefix) {
  return text.starts_with(prefix) && (text.remove_prefix(prefix.size()), true);
}

bool take_suffix(Text& text, Text suffix) {
  return text.ends_with(suffix) && (text.remove_suffix(suffix.size()), true);
}

// Whether all of the text is a number.
template <class T>
bool parse(Text text, T& number, auto... base) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base...);
  return error == std::errc() && end == text.end();
}

bool parse_hex(Text text, int64_t& number) {
  const bool is_negative = take_prefix(text, "-");
  Wide magnitude;
  if (!take_prefix(text, "0x") || !parse(text, magnitude, 16)) return false;
  number = is_negative ? -magnitude : magnitude;
  return true;
}

bool parse_register(Text text, Operand& operand) {
  struct File {
    Text prefix, last;  // such as R and RZ
    Operand::Kind kind;
    int first, count, index_of_last;
  };
  static constexpr File kFiles[] = {
      {"R", "RZ", Operand::reg, kFirstRegister, 255, kZero},
      {"UR", "URZ", Operand::reg, kFirstUniform, 63, kZero},
      {"B", "B15", Operand::reg, kFirstConvergence, 15, kFirstConvergence + 15},
      {"P", "PT", Operand::predicate, 0, 7, kTrue},
      {"UP", "UPT", Operand::predicate, kFirstUniformPredicate, 7, kTrue},
  };
  for (const File& file : kFiles) {
    uint8_t number = 0;
    const bool is_numbered = text.starts_with(file.prefix) &&
                             parse(text.substr(file.prefix.size()), number) && number < file.count;
    if (!is_numbered && text != file.last) continue;
    operand.kind = file.kind;
    operand.is_uniform = text[0] == 'U';
    operand.index = is_numbered ? file.first + number : file.index_of_last;
    return true;
  }
  return false;
}

// What stands between the last brackets of an address or a constant, such as R2.X4+UR4+0x10.
bool parse_sum(Text text, Operand& operand) {
  operand.index = kZero;
  for (Text term : split(text, "+")) {
    if (parse_hex(term, operand.value)) continue;
    take_suffix(term, ".64");
    if (take_suffix(term, ".U32")) operand.is_narrow = true;
    if (take_suffix(term, ".X4")) operand.shift = 2;
    if (take_suffix(term, ".X8")) operand.shift = 3;
    if (take_suffix(term, ".X16")) operand.shift = 4;
    Operand part;
    if (!parse_register(term, part) || part.kind != Operand::reg) return false;
    part.is_uniform ? operand.uniform_index = part.index : operand.index = part.index;
  }
  return true;
}

bool parse_brackets(Text text, Operand& operand) {
  const Words parts = split(text, "[]");
  if (parts.size() == 3 && parts[0] == "c") {
    int64_t bank;
    if (!parse_hex(parts[1], bank) || bank >= Kernel::kBanks) return false;
    operand.kind = Operand::constant;
    operand.bank = bank;
  } else if (parts.size() == 1 || (parts.size() == 3 && parts[0] == "desc")) {
    operand.kind = Operand::address;  // a descriptor is only a hint to the caches
  } else {
    return false;
  }
  return parse_sum(parts.back(), operand);
}

const std::map<Text, Special> kSpecials = {
    {"SR_TID.X", Special::thread},
    {"SR_CTAID.X", Special::block},
    {"SR_LANEID", Special::lane},
    {"SR_LTMASK", Special::lanes_below},
    {"SR_SWINHI", Special::shared_window},
    {"PR", Special::predicates},
    {"SRZ", Special::zero},
    {"SR_TID.Y", Special::zero},
    {"SR_TID.Z", Special::zero},
    {"SR_CTAID.Y", Special::zero},
    {"SR_CTAID.Z", Special::zero},
    {"SR_CgaCtaId", Special::zero},
};
constexpr std::pair<Text, int> kParts[] = {{".B1", 8},  {".B2", 16},   {".B3", 24},
                                           {".H1", 16}, {".H0_H0", 0}, {".H1_H1", 16}};

// A real's exact bits are not in its text, but in the instruction's `immediate` field.
bool parse_operand(Text text, Word immediate, Operand& operand) {
  if (parse_hex(text, operand.value)) return operand.kind = Operand::integer, true;
  if (double real; parse(text, real) || text == "+INF" || text.substr(1) == "QNAN") {
    return operand.kind = Operand::real, operand.value = immediate, true;
  }
  if (const auto special = kSpecials.find(text); special != kSpecials.end()) {
    return operand.kind = Operand::special, operand.value = int(special->second), true;
  }
  operand.negated = take_prefix(text, "-");
  operand.inverted = take_prefix(text, "~") || take_prefix(text, "!");
  for (const auto& [suffix, shift] : kParts) {
    if (take_suffix(text, suffix)) operand.is_part = true, operand.shift = shift;
  }
  operand.absolute = take_prefix(text, "|");
  if (operand.absolute != take_suffix(text, "|")) return false;
  return text.ends_with("]") ? parse_brackets(text, operand) : parse_register(text, operand);
}

// table.h explains the forms.
bool has_form(const Operand& operand, Text form) {
  const Operand::Kind kind = operand.kind;
  if (form == "pred") return kind == Operand::predicate;
  const bool is_value = kind >= Operand::reg && kind <= Operand::constant;
  if (form == "half") return kind == Operand::reg && !operand.inverted;
  if (form == "real") return is_value && !operand.inverted && !operand.is_part;
  if (operand.absolute) return false;
  if (form == "int") return is_value && !operand.is_part;
  if (operand.negated || operand.inverted) return false;
  if (form == "part") return is_value;
  if (operand.is_part) return false;
  if (form == "bits") return is_value;
  if (form == "reg") return kind == Operand::reg;
  if (form == "zero") return kind == Operand::reg && operand.index == kZero;
  if (form == "number") return kind == Operand::integer || kind == Operand::real;
  if (form == "const") return kind == Operand::constant;
  if (form == "address") return kind == Operand::address;
  const bool is_predicates = operand.value == int(Special::predicates);
  if (form == "special") return kind == Operand::special && !is_predicates;
  if (form == "PR") return kind == Operand::special && is_predicates;
  throw std::logic_error("the table has an unknown form of operand: " + std::string(form));
}

// A row of the table, split into words.
struct Pattern {
  const Row* row;
  Words required, optional, forms;

  bool takes_modifiers(const Words& mnemonic) const {
    size_t found = 1;
    for (size_t i = 1; i < mnemonic.size(); ++i) {
      if (found < required.size() && mnemonic[i] == required[found]) {
        ++found;
      } else if (std::ranges::count(optional, mnemonic[i]) == 0) {
        return false;
      }
    }
    return found == required.size();
  }

  bool place_operands(const std::vector<Operand>& given, Operand* places) const {
    auto next = given.begin();
    for (Text form : forms) {
      const bool is_optional = take_suffix(form, "?");
      const bool is_given = next != given.end() && has_form(*next, form);
      if (!is_given && !is_optional) return false;
      *places++ = is_given ? *next++ : Operand();
    }
    return next == given.end();
  }
};

const std::map<Text, std::vector<Pattern>>& patterns_by_opcode() {
  static const auto patterns = [] {
    std::map<Text, std::vector<Pattern>> found;
    for (const Table* table : kTables) {
      for (const Row& row : *table) {
        const Words name = split(row.name, ".");
        found[name[0]].push_back({&row, name, split(row.modifiers, " "), split(row.operands, " ")});
      }
    }
    return found;
  }();
  return patterns;
}

void note_modifier(Text modifier, Instruction& instruction) {
  // The position of each is its set of outcomes.
  static constexpr Text kComparisons[] = {"F",   "LT",  "EQ",  "LE",  "GT",  "NE",  "GE",  "NUM",
                                          "NAN", "LTU", "EQU", "LEU", "GTU", "NEU", "GEU", "T"};
  if (const auto found = std::ranges::find(kFlags, modifier); found != std::end(kFlags)) {
    instruction.flags.set(found - kFlags);
  }
  if (const auto found = std::ranges::find(kComparisons, modifier);
      found != std::end(kComparisons)) {
    instruction.comparison = found - kComparisons;
  }
  if (modifier == "RM") instruction.rounding = FE_DOWNWARD;
  if (modifier == "RP") instruction.rounding = FE_UPWARD;
  if (modifier == "RZ") instruction.rounding = FE_TOWARDZERO;
}

Control control_of(Wide high) {
  const auto field = [high](int first, int bits) -> uint8_t {
    return high >> first & ((1 << bits) - 1);
  };
  return {field(41, 4), field(46, 3), field(49, 3), field(52, 6)};
}

std::optional<Instruction> decode_instruction(Wide low, Wide high, std::string text) {
  Instruction instruction = {};
  instruction.text = text;
  instruction.control = control_of(high);
  instruction.rounding = FE_TONEAREST;

  constexpr Text kHint = ".reuse";  // to the operand cache
  for (size_t at; (at = text.find(kHint)) != text.npos;) text.erase(at, kHint.size());
  Words words = split(text, ", ");
  if (take_prefix(words.at(0), "@")) {
    if (!parse_operand(words[0], 0, instruction.guard)) return {};
    words.erase(words.begin());
  }
  std::vector<Operand> operands(words.size() - 1);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!parse_operand(words[i + 1], low >> 32, operands[i])) return {};
  }

  Words mnemonic = split(words[0], ".");
  const auto& patterns = patterns_by_opcode();
  instruction.is_uniform = take_prefix(mnemonic[0], "U");
  if (!patterns.contains(mnemonic[0])) return {};
  for (const Pattern& pattern : patterns.at(mnemonic[0])) {
    if (!pattern.takes_modifiers(mnemonic)) continue;
    if (!pattern.place_operands(operands, instruction.operands)) continue;
    instruction.handler = pattern.row->handler;
    instruction.unit = pattern.row->unit;
    for (size_t i = 1; i < mnemonic.size(); ++i) note_modifier(mnemonic[i], instruction);
    return instruction;
  }
  return {};
}

}  // namespace

Kernel decode(const std::string& listing) {
  Kernel kernel;
  std::istringstream stream(listing);
  stream >> kernel.label >> kernel.registers >> kernel.stack_bytes >> kernel.shared_bytes;
  std::string faults;
  for (std::string kind, text; stream >> kind;) {
    if (kind == "parameter") {
      Kernel::Parameter& parameter = kernel.parameters.emplace_back();
      stream >> parameter.size >> parameter.offset;
    } else if (int bank; kind == "constants") {
      stream >> bank >> text;
      for (size_t i = 0; i < text.size(); i += 2) {
        kernel.constants[bank].push_back(std::stoi(text.substr(i, 2), nullptr, 16));
      }
    } else {
      Wide low, high;
      std::getline(stream >> std::hex >> low >> high >> std::dec >> std::ws, text);
      if (auto instruction = decode_instruction(low, high, text)) {
        kernel.code.push_back(std::move(*instruction));
      } else {
        faults += "\n  " + text;
      }
    }
  }
  if (!faults.empty()) throw Fault("unknown instructions in " + kernel.label + ":" + faults);
  return kernel;
}

}  // namespace sass
