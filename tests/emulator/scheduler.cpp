// Runs a launch on the CPU: one block at a time, and one fiber for each of its threads.
//
// Each warp runs as far ahead as it can, to the next barrier of the block. EMULATOR_ORDER=reverse
// turns round the order of blocks, warps and lanes. The address of each kernel that ran is added to
// the file that EMULATOR_LOG names.
//
// In a cooperative launch each block keeps its own fibers, and runs to the next barrier of the
// grid. Shared memory does not last across that barrier, as it would on a card.
#include "scheduler.h"

#include <cuda_runtime.h>
#include <dlfcn.h>
#include <ucontext.h>

#include <cstdlib>
#include <fstream>
#include <mutex>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>

extern "C" {
__attribute__((visibility("default"))) uint64_t launches, warp_barriers;  // for the tests
}

namespace emulator {

Clock ticks;
int running;
char* stacks = static_cast<char*>(std::malloc(kMostFibers * kStackBytes));

namespace {

using Jump = void* [5];  // for __builtin_setjmp, which unlike swapcontext makes no system call

struct Thread {
  Jump start, resume;
  bool created, started;
  Wait wait;
  Site site;
  uint64_t given, received;
  int distance;
};

Thread fibers[kMostFibers];
Thread* threads;  // those of the running block
Jump scheduler;
cudaLaunchConfig_t config;
unsigned block;
void (*run_kernel)(const void*);
const void* kernel_state;
const char* failure;
thread_local std::string last_error;

// These are noipa, or their callers would count on registers that another fiber has since used.
__attribute__((noipa)) void jump(Jump& target) { __builtin_longjmp(target, 1); }

__attribute__((noipa)) void transfer(Jump& from, Jump& to) {
  if (__builtin_setjmp(from) == 0) jump(to);
}

void thread_main() {
  if (__builtin_setjmp(threads[running].start) == 0) jump(scheduler);
  run_kernel(kernel_state);
  meet(Wait::exit, {"the end of the kernel", 0});
}

// Leaves the thread at its `start`, to which every block sends it back.
__attribute__((noipa)) void create(int index) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks + (threads - fibers + index) * kStackBytes, 0, kStackBytes};
  makecontext(&context, thread_main, 0);
  threads[running = index].created = true;
  if (__builtin_setjmp(scheduler) == 0) setcontext(&context);
}

const char* const order = std::getenv("EMULATOR_ORDER");
const bool reverse = order && order == std::string("reverse");

int in_order(int i, int count) { return reverse ? count - 1 - i : i; }

std::string describe(const char* what, int index, Site site) {
  return what + std::to_string(index) + " is at " + site.file +
         (site.line ? ":" + std::to_string(site.line) : "");
}

// Where `count` threads, `stride` apart, all wait.
Wait common_wait(const char* what, const Thread* all, int first, int count, int stride = 1) {
  const Thread& leader = all[first * stride];
  for (int i = first + 1; i < first + count; ++i) {
    const Thread& other = all[i * stride];
    if (other.wait != leader.wait || other.site.line != leader.site.line) {
      throw std::runtime_error("divergence: " + describe(what, first, leader.site) + " but " +
                               describe(what, i, other.site));
    }
  }
  return leader.wait;
}

void run_warp(int warp) {
  Thread* lanes = threads + warp * kWarp;
  while (true) {
    for (int i = 0; i < kWarp; ++i) {
      Thread& thread = threads[running = warp * kWarp + in_order(i, kWarp)];
      transfer(scheduler, std::exchange(thread.started, true) ? thread.resume : thread.start);
      if (failure) throw std::runtime_error(std::exchange(failure, nullptr));
    }
    const Wait wait = common_wait("thread ", threads, warp * kWarp, kWarp);
    if (wait == Wait::block || wait == Wait::grid || wait == Wait::exit) return;
    if (wait == Wait::warp) ticks.warp_barrier[warp] = ++ticks.now, ++warp_barriers;
    uint64_t votes = 0;
    for (int i = 0; i < kWarp; ++i) votes |= lanes[i].given << i;
    for (int i = 0; i < kWarp; ++i) {
      lanes[i].received = wait == Wait::ballot ? votes : lanes[i ^ lanes[i].distance].given;
    }
  }
}

void start_block() {
  for (unsigned i = 0; i < config.blockDim.x; ++i) {
    if (!threads[i].created) create(i);
    threads[i].started = false;
  }
}

// To the end of the kernel, or to a barrier of the grid.
Wait run_block() {
  const int size = config.blockDim.x, warps = size / kWarp;
  ticks.block = ticks.barrier = ++ticks.now;
  while (true) {
    for (int i = 0; i < warps; ++i) run_warp(in_order(i, warps));
    const Wait wait = common_wait("thread ", threads, 0, size);
    if (wait != Wait::block) return wait;
    ticks.barrier = ++ticks.now;
    uint64_t any = 0;
    for (int i = 0; i < size; ++i) any |= threads[i].given;
    for (int i = 0; i < size; ++i) threads[i].received = any;
  }
}

bool is_cooperative() {
  return config.numAttrs == 1 && config.attrs->id == cudaLaunchAttributeCooperative &&
         config.attrs->val.cooperative;
}

void run_grid() {
  const int blocks = config.gridDim.x, size = config.blockDim.x;
  if (blocks < 1 || size < 1 || size > kMostThreads || size % kWarp != 0) {
    throw std::runtime_error("a launch needs a block, of 1 to 32 whole warps");
  }
  const bool together = is_cooperative();
  if (together && blocks * size > kMostFibers) {
    throw std::runtime_error("too many blocks in a cooperative launch");
  }
  bool starting = true;
  do {
    ticks.launch = ++ticks.now;
    for (int i = 0; i < blocks; ++i) {
      block = in_order(i, blocks);
      threads = fibers + (together ? block * size : 0);
      if (starting) start_block();
      if (run_block() == Wait::grid && !together) {
        throw std::runtime_error("a barrier of the grid needs a cooperative launch");
      }
    }
    starting = false;
  } while (together && common_wait("block ", fibers, 0, blocks, size) == Wait::grid);
}

void log_kernel(const void* kernel) {
  static std::set<const void*> seen;
  const char* path = std::getenv("EMULATOR_LOG");
  Dl_info library;
  if (!path || !seen.insert(kernel).second || !dladdr(kernel, &library)) return;
  std::ofstream(path, std::ios::app)
      << static_cast<const char*>(kernel) - static_cast<const char*>(library.dli_fbase) << '\n';
}

}  // namespace

unsigned thread_index() { return running; }
unsigned block_index() { return block; }
unsigned block_size() { return config.blockDim.x; }
unsigned grid_size() { return config.gridDim.x; }

uint64_t meet(Wait wait, Site site, uint64_t value, int distance) {
  Thread& thread = threads[running];
  thread.wait = wait;
  thread.site = site;
  thread.given = value;
  thread.distance = distance;
  if (__builtin_setjmp(thread.resume) == 0) jump(scheduler);
  return thread.received;
}

void fail(const char* message) {
  failure = message;
  jump(scheduler);
  __builtin_unreachable();
}

cudaError_t launch(const cudaLaunchConfig_t& wanted, const void* kernel, void (*run)(const void*),
                   const void* state) {
  static std::mutex one_at_a_time;
  const std::lock_guard<std::mutex> lock(one_at_a_time);
  config = wanted;
  run_kernel = run;
  kernel_state = state;
  log_kernel(kernel);
  ++launches;
  try {
    run_grid();
    return cudaSuccess;
  } catch (const std::runtime_error& error) {
    last_error = error.what();
    return cudaErrorLaunchFailure;
  }
}

}  // namespace emulator

const char* cudaGetErrorString(cudaError_t) { return emulator::last_error.c_str(); }
