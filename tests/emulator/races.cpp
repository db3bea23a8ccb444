// Finds races, in shared and in device memory, and reads of shared memory that the block has not
// written. The kernels are compiled with -fsanitize=thread, and these hooks replace its library.
//
// Two accesses to one place, one of them a write, must be by one thread, or have between them a
// barrier of their warp or block, or of their grid, or belong to different launches. A block also
// hands on what it did before a barrier, by a fence and then an atomic addition. Another takes that
// over by an atomic addition to the same place, a fence and a barrier.
#include <array>
#include <memory>
#include <unordered_map>
#include <vector>

#include "scheduler.h"

// The linker's bounds of the static variables, of which a kernel touches only its __shared__ ones.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

namespace emulator {
namespace {

constexpr uintptr_t kWordBytes = 4;
constexpr uintptr_t kPageWords = 1024;
constexpr size_t kMostPages = 8192;  // 256 MB at most, beyond which the next launch starts afresh
constexpr int kRecentPages = 256;

struct Access {
  uint64_t thread : 10;
  uint64_t several_warps : 1, several_lanes : 1;  // made this read, with no barrier between them
  uint64_t time : 52;
};

struct Cell {
  Access write, read;
};

using Cells = std::array<Cell, kPageWords>;

// A cell for each word, until something narrower is touched. Then there is one for each half.
struct Page {
  Cells words;
  std::unique_ptr<Cells> upper_halves;
};

struct Recent {
  uintptr_t number;
  Page* page;
};

std::unordered_map<uintptr_t, std::unique_ptr<Page>> pages;
std::array<Recent, kRecentPages> recent;
uint64_t last_launch;

__attribute__((noinline)) Page* find_page(uintptr_t number) {
  if (last_launch != ticks.launch && pages.size() > kMostPages) pages.clear(), recent = {};
  std::unique_ptr<Page>& page = pages[number];
  if (!page) page = std::make_unique<Page>();
  return page.get();
}

inline Page& page_at(uintptr_t word) {
  const uintptr_t number = word / kPageWords;
  Recent& slot = recent[number % kRecentPages];
  if (slot.number != number) slot = {number, find_page(number)};
  last_launch = ticks.launch;
  return *slot.page;
}

inline bool in_my_warp(Access access) {
  return !access.several_warps && access.thread / kWarp == running / kWarp;
}

// The accesses from `begin` to before `end`, which a block has handed on at `place`.
struct Handover {
  const void* place;
  uint64_t begin, end;
};

std::vector<Handover> handed_on, taken_over;
struct {
  uint64_t fenced_at, added_at, taken_at;
  int fencer, adder;
} latest;

void add_atomically(const void* place) {
  if (!handed_on.empty() && handed_on.back().end < ticks.launch) handed_on.clear();
  taken_over.clear();
  for (const Handover& handover : handed_on) {
    if (handover.place == place) taken_over.push_back(handover);
  }
  if (latest.fenced_at >= ticks.barrier && latest.fencer == running) {
    handed_on.push_back({place, ticks.block, ticks.barrier});
  }
  latest.added_at = ticks.now, latest.adder = running, latest.taken_at = 0;
}

void fence() {
  latest.fenced_at = ticks.now, latest.fencer = running;
  if (latest.added_at >= ticks.block && latest.adder == running) latest.taken_at = ticks.now;
}

bool is_taken_over(Access access) {
  if (latest.taken_at < ticks.block || latest.taken_at >= ticks.barrier) return false;
  for (const Handover& handover : taken_over) {
    if (access.time >= handover.begin && access.time < handover.end) return true;
  }
  return false;
}

// `since` is when the memory came to life: the block for shared memory, else the launch.
inline bool is_over(Access access, uint64_t since) {
  if (access.time < since) return true;
  if (access.time < ticks.block) return is_taken_over(access);
  if (access.time < ticks.barrier) return true;
  if (!in_my_warp(access)) return false;
  return access.time < ticks.warp_barrier[running / kWarp] ||
         (!access.several_lanes && access.thread == running);
}

void check(Cell& cell, bool writes, bool shared) {
  const uint64_t since = shared ? ticks.block : ticks.launch;
  const Access mine = {static_cast<uint64_t>(running), false, false, ticks.now};
  if (!is_over(cell.write, since) || (writes && !is_over(cell.read, since))) {
    fail(shared ? "a race in shared memory" : "a race in device memory");
  }
  if (writes) {
    cell.write = mine;
  } else if (shared && cell.write.time < since) {
    fail("a read of unwritten shared memory");
  } else if (is_over(cell.read, since)) {
    cell.read = mine;
  } else if (cell.read.time >= ticks.block) {  // else an earlier block's read, which must stay
    cell.read = {mine.thread, !in_my_warp(cell.read), true, ticks.now};
  }
}

// Most reads are of what a whole warp reads. Once two of its lanes have, the others tell no more.
inline bool is_news(Access read) {
  return read.time != ticks.now || !read.several_lanes || read.thread / kWarp != running / kWarp;
}

__attribute__((noinline)) void touch_words(uintptr_t first, size_t size, bool writes) {
  const bool shared = first >= uintptr_t(__bss_start) && first < uintptr_t(_end);
  const auto visit = [&](Cell& cell) {
    if (writes || is_news(cell.read)) check(cell, writes, shared);
  };
  const uintptr_t end = first + size;
  for (uintptr_t word = first / kWordBytes; word * kWordBytes < end; ++word) {
    Page& page = page_at(word);
    const uintptr_t middle = word * kWordBytes + kWordBytes / 2;
    const bool lower = first<middle, upper = end> middle;
    if (lower != upper && !page.upper_halves) {
      page.upper_halves = std::make_unique<Cells>(page.words);
    }
    if (lower) visit(page.words[word % kPageWords]);
    if (upper && page.upper_halves) visit((*page.upper_halves)[word % kPageWords]);
  }
}

__attribute__((always_inline)) inline void touch(const void* address, size_t size, bool writes) {
  if (on_a_thread_stack(address) || !on_a_thread_stack(__builtin_frame_address(0))) return;
  touch_words(reinterpret_cast<uintptr_t>(address), size, writes);
}

}  // namespace
}  // namespace emulator

#define HOOKS(size)                                                                      \
  void __tsan_read##size(const void* address) { emulator::touch(address, size, false); } \
  void __tsan_write##size(const void* address) { emulator::touch(address, size, true); }

// clang-format off
extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(const void* address, size_t size) { emulator::touch(address, size, false); }
void __tsan_write_range(const void* address, size_t size) { emulator::touch(address, size, true); }
void __tsan_atomic_signal_fence(int) { emulator::fence(); }
unsigned __tsan_atomic32_fetch_add(unsigned* place, unsigned value, int) {
  emulator::add_atomically(place);
  return (*place += value) - value;
}
void __tsan_init() {}
}
// clang-format on
