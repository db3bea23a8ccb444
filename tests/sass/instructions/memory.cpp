// Loads, stores and atomic operations. Device memory is the host's, and every store is seen at
// once, so fences and the hints to caches change no result.
#include <functional>

#include "table.h"

namespace sass {
namespace {

enum Space { shared, local, global, generic };

constexpr Word kSharedOffsets = 0xffffff;  // the bits above these name a block of a cluster
constexpr Wide kNullPage = 1 << 16;

// Where each lane's access begins in the host's memory, and the lanes that would leave their space.
struct Places {
  Lanes<Wide> on_host;
  Mask outside;
};

template <Space In>
SASS_INLINE Lanes<Wide> addresses_of(const Step& step, const Operand& operand) {
  if (In == shared) {
    return each([](Word at) { return kSharedWindow | (at & kSharedOffsets); },
                step.offsets(operand));
  }
  const Wide base = step.registers_from<Wide>(operand.uniform_index)[0] + operand.value;
  const Wide kept = operand.is_narrow ? ~Word{0} : ~Wide{0};
  return each([=](Wide at) { return (at & kept) + base; },
              step.registers_from<Wide>(operand.index));
}

template <Space In>
SASS_INLINE Places places_in(Step& step, const Operand& operand, Wide bytes) {
  const Lanes<Wide>& addresses = step.access.addresses = addresses_of<In>(step, operand);
  const Wide memory = Wide(step.warp.block.shared.data()), size = step.warp.block.shared.size();
  const auto in_shared = [](Wide at) { return In == shared || (In == generic && is_shared(at)); };
  const auto on_host = [=](Wide at) { return in_shared(at) ? memory + (at & kSharedOffsets) : at; };
  const auto is_outside = [=](Wide at) {
    return in_shared(at) ? (at & kSharedOffsets) + bytes > size : at < kNullPage;
  };
  return {each(on_host, addresses), where(is_outside, addresses)};
}

// A card interleaves the lanes' stacks, and so do the addresses that the timing model gets.
template <>
SASS_INLINE Places places_in<local>(Step& step, const Operand& operand, Wide bytes) {
  const Wide memory = Wide(step.warp.stacks.data()), size = step.warp.block.kernel.stack_bytes;
  const Word bottom = kStackTop - size;
  const auto offsets = each([=](Word at) -> Wide { return at - bottom; }, step.offsets(operand));
  const auto interleaved = [=](Wide at, Wide lane) { return memory + at * kLanes + lane * bytes; };
  const auto on_host = [=](Wide at, Wide lane) { return memory + lane * size + at; };
  step.access.addresses = each(interleaved, offsets, kLaneIndex);
  return {each(on_host, offsets, kLaneIndex),
          where([=](Wide at) { return at + bytes > size; }, offsets)};
}

// Where each lane's T is in the host's memory. Idle lanes get a spare one, to save a branch.
template <class T, Space In>
SASS_INLINE Lanes<Wide> locate(Step& step, int place, Access::Kind kind) {
  const Places places = places_in<In>(step, step.operand(place), sizeof(T));
  step.access.bytes = sizeof(T);
  step.access.kind = kind;
  if (step.lanes & places.outside) throw Fault("an address out of bounds");
  if (step.lanes & where([](Word at) { return at % sizeof(T) != 0; }, step.access.addresses)) {
    throw Fault("a misaligned address");
  }
  static T spare;
  return select(step.lanes, places.on_host, broadcast(Wide(&spare)));
}

// What Count registers hold. A Part narrower than a word is extended by a load.
template <class Part, int Count, Space In>
void load(Step& step) {
  const Lanes<Wide> places = locate<Part[Count], In>(step, 1, Access::load);
  for (int i = 0; i < Count; ++i) {
    step.write_word(0, i, each([i](Wide at) -> Word { return ((const Part*)at)[i]; }, places));
  }
}

template <class Part, int Count, Space In>
void store(Step& step) {
  const Lanes<Wide> places = locate<Part[Count], In>(step, 0, Access::store);
  const Lanes<Word>* words = &step.word(1, 0);
  for_lanes(step.lanes, [&](int lane) {
    for (int i = 0; i < Count; ++i) ((Part*)places[lane])[i] = words[i][lane];
  });
}

// Applies the operand after the address, a lane at a time, and gives what each lane found.
template <class T, Space In, class Operation>
Lanes<T> update(Step& step, int address) {
  const Lanes<Wide> places = locate<T, In>(step, address, Access::atomic);
  const Lanes<T> operands = step.read<T>(address + 1);
  Lanes<T> found = {};
  for_lanes(step.lanes, [&](int lane) {
    T& cell = *(T*)places[lane];
    found[lane] = cell;
    cell = Operation()(cell, operands[lane]);
  });
  return found;
}

template <class T, Space In, class Operation>
void atomic(Step& step) {
  step.write(1, update<T, In, Operation>(step, 2));
}

template <class T, class Operation>
void reduction(Step& step) {
  update<T, generic, Operation>(step, 0);
}

void count_lanes(Step& step) {
  update<Word, shared, decltype([](Word old, Word) { return old + 1; })>(step, 1);
}

using Exchange = decltype([](auto, auto given) { return given; });
using Increment = decltype([](Word old, Word last) { return old >= last ? 0 : old + 1; });
using FlushedSum =
    decltype([](float old, float given) { return flush_denormal(flush_denormal(old) + given); });

const std::string kScopes = "STRONG CTA SM GPU SYS";
const std::string kHints = kScopes + " CONSTANT EF EL LU NA LTC64B LTC128B LTC256B";

template <class Part, int Count = 1>
void add_transfers(Table& table, const std::string& width) {
  const std::string to = "reg address", from = "address reg";
  table.push_back({"LDS" + width, "U", to, Unit::memory, load<Part, Count, shared>});
  table.push_back({"LDL" + width, "LU", to, Unit::memory, load<Part, Count, local>});
  table.push_back({"LDG.E" + width, kHints, to, Unit::memory, load<Part, Count, global>});
  table.push_back({"LD.E" + width, kHints, to, Unit::memory, load<Part, Count, generic>});
  table.push_back({"STS" + width, "", from, Unit::memory, store<Part, Count, shared>});
  table.push_back({"STL" + width, "", from, Unit::memory, store<Part, Count, local>});
  table.push_back({"STG.E" + width, kHints, from, Unit::memory, store<Part, Count, global>});
  table.push_back({"ST.E" + width, kHints, from, Unit::memory, store<Part, Count, generic>});
}

template <class T, class Operation>
void add_atomics(Table& table, const std::string& name) {
  const std::string forms = "pred? reg address reg";
  const auto anywhere = atomic<T, generic, Operation>;
  table.push_back({"ATOMS." + name, "", forms, Unit::atomic, atomic<T, shared, Operation>});
  table.push_back({"ATOMG.E." + name, kScopes, forms, Unit::atomic, anywhere});
  table.push_back({"ATOM.E." + name, kScopes, forms, Unit::atomic, anywhere});
  for (const char* opcode : {"RED.E.", "REDG.E."}) {
    table.push_back({opcode + name, kScopes, "address reg", Unit::atomic, reduction<T, Operation>});
  }
}

}  // namespace

const Table kMemory = [] {
  Table table = {
      {"MEMBAR", "ALL SC CTA GPU SYS", "", Unit::fence, nothing},
      {"ATOMS.POPC.INC.32", "", "zero address", Unit::atomic, count_lanes},
      {"CCTL.E.PF2", "", "address", Unit::none, nothing},  // a prefetch, which is not timed
      {"CCTL.IVALL", "", "", Unit::invalidation, nothing},
      {"ERRBAR", "", "", Unit::none, nothing},
      {"CGAERRBAR", "", "", Unit::none, nothing},
  };
  add_transfers<uint8_t>(table, ".U8");
  add_transfers<int8_t>(table, ".S8");
  add_transfers<uint16_t>(table, ".U16");
  add_transfers<int16_t>(table, ".S16");
  add_transfers<Word>(table, "");
  add_transfers<Word, 2>(table, ".64");
  add_transfers<Word, 4>(table, ".128");
  add_atomics<Word, std::plus<>>(table, "ADD");
  add_atomics<Wide, std::plus<>>(table, "ADD.64");
  add_atomics<float, FlushedSum>(table, "ADD.F32.FTZ.RN");
  add_atomics<double, std::plus<>>(table, "ADD.F64.RN");
  add_atomics<Word, Increment>(table, "INC");
  add_atomics<Word, Exchange>(table, "EXCH");
  add_atomics<Word, std::bit_and<>>(table, "AND");
  add_atomics<Word, std::bit_or<>>(table, "OR");
  add_atomics<Word, Least>(table, "MIN");
  add_atomics<Word, Greatest>(table, "MAX");
  add_atomics<int32_t, Least>(table, "MIN.S32");
  add_atomics<int32_t, Greatest>(table, "MAX.S32");
  return table;
}();

}  // namespace sass
