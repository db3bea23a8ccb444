#include "library.h"

#include <map>
#include <mutex>
#include <sstream>
#include <utility>

#include "scheduler.h"

namespace sass {
namespace {

// Unless cycles are counted, a card is as small as the emulator's, so that small tests fill it.
constexpr int kFewMultiprocessors = 10;

using Key = std::pair<int, std::string>;  // an architecture and a mangled name

std::recursive_mutex one_at_a_time;
std::map<Key, std::string> listings;
std::map<Key, Kernel> kernels;  // those that have been launched
Card card;
bool is_timed;
std::string faults, launches;

Kernel& kernel_named(const std::string& name) {
  const Key key = {card.architecture, name};
  if (!listings.contains(key)) throw Fault("there is no listing of " + name);
  if (!kernels.contains(key)) kernels[key] = decode(listings[key]);
  return kernels[key];
}

const char* take(std::string& text) {
  const std::lock_guard lock(one_at_a_time);
  thread_local std::string taken;
  taken = std::exchange(text, "");
  return taken.c_str();
}

}  // namespace
}  // namespace sass

using namespace sass;

void sass_add_kernel(int architecture, const char* name, const char* listing) {
  const std::lock_guard lock(one_at_a_time);
  listings[{architecture, name}] = listing;
  kernels.erase({architecture, name});
}

void sass_use_card(int architecture, bool timed) {
  const std::lock_guard lock(one_at_a_time);
  for (const Card& each : kCards) {
    if (each.architecture == architecture) card = each;
  }
  is_timed = timed;
  if (!timed) card.multiprocessors = kFewMultiprocessors;
}

int sass_multiprocessors() { return card.multiprocessors; }

bool sass_launch(const char* name, int blocks, int threads, int dynamic_shared_bytes,
                 bool is_cooperative, void** arguments) {
  const std::lock_guard lock(one_at_a_time);
  try {
    const Launch launch = {blocks, threads, dynamic_shared_bytes, is_cooperative, arguments};
    const Counts counts = run(kernel_named(name), launch, card, is_timed);
    std::ostringstream line;
    line << name << ' ' << blocks << ' ' << threads << ' ' << counts.cycles << ' '
         << counts.instructions << '\n';
    launches += line.str();
    return true;
  } catch (const std::exception& fault) {
    sass_note_fault(fault.what());
    return false;
  }
}

void sass_note_fault(const char* fault) {
  const std::lock_guard lock(one_at_a_time);
  faults += "sm_" + std::to_string(card.architecture) + ": " + fault + "\n";
}

const char* sass_take_faults() { return take(faults); }
const char* sass_take_launches() { return take(launches); }
