// The scratch memory of one call.
#pragma once

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <memory>
#include <new>
#include <string>
#include <vector>

#include "torch.h"

namespace seqlabel {

constexpr size_t kAlignment = 64;

inline int64_t bytes_of(int64_t count, int64_t times, size_t size) {
  int64_t bytes;
  if (__builtin_mul_overflow(count, times, &bytes) ||
      __builtin_mul_overflow(bytes, static_cast<int64_t>(size), &bytes) || bytes < 0) {
    throw OutOfMemory("seqlabel_fast can't allocate memory: the workspace's size overflows");
  }
  return bytes;
}

// Faulting in fresh memory 4 kB at a time takes several times as long as a kernel takes to fill it.
// This is only advice, which NumPy gives for its arrays too.
inline void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;
  const auto address = reinterpret_cast<uintptr_t>(memory);
  const uintptr_t begin = (address + kHugePage - 1) & -kHugePage,
                  end = (address + bytes) & -kHugePage;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// Host memory. Each thread keeps one block between calls, as large as its calls have needed:
// malloc would return the pages to the system, and faulting them in again costs as much as a
// kernel.
class HostWorkspace {
 public:
  HostWorkspace() { std::swap(block_, kept()); }

  ~HostWorkspace() {
    if (used_ > block_.size && used_ <= kLargestKept) {
      extras_.clear();
      block_ = {};
      block_ = {reserve(used_), used_};
    }
    if (block_.memory) std::swap(block_, kept());
  }

  void* allocate(size_t bytes) {
    const size_t begin = used_;
    used_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
    if (block_.memory && used_ <= block_.size) return block_.memory.get() + begin;
    extras_.push_back(reserve(bytes));
    if (!extras_.back()) {
      throw OutOfMemory("seqlabel_fast can't allocate memory: it needs a workspace of " +
                        std::to_string(bytes) + " bytes. Pass fewer or shorter sequences.");
    }
    return extras_.back().get();
  }

 private:
#ifdef SEQLABEL_SANITIZED  // the sanitizer sees an overrun only between separate allocations
  static constexpr size_t kLargestKept = 0;
#else
  static constexpr size_t kLargestKept = 32 << 20;
#endif

  struct Free {
    void operator()(char* memory) const { ::operator delete(memory, std::align_val_t{kAlignment}); }
  };
  using Memory = std::unique_ptr<char, Free>;

  struct Block {
    Memory memory;
    size_t size = 0;
  };

  static Memory reserve(size_t bytes) {
    void* memory = ::operator new(bytes, std::align_val_t{kAlignment}, std::nothrow);
    if (memory) prefer_huge_pages(memory, bytes);
    return Memory(static_cast<char*>(memory));
  }

  static Block& kept() {
    thread_local Block block;
    return block;
  }

  Block block_;
  size_t used_ = 0;
  std::vector<Memory> extras_;
};

// Device memory from torch's caching allocator, which reuses a freed block only in stream order and
// knows about graph capture.
class DeviceWorkspace {
 public:
  void* allocate(size_t bytes, DLDevice device) {
    int64_t size = bytes ? bytes : 1;
    DLTensor prototype{nullptr, device, 1, {kDLUInt, 8, 1}, &size, nullptr, 0};
    std::string error;
    const auto set_error = [](void* out, const char*, const char* message) {
      *static_cast<std::string*>(out) = message;
    };
    DLManagedTensorVersioned* block = nullptr;
    if (torch.exchange->managed_tensor_allocator(&prototype, &block, &error, set_error) != 0) {
      error = error.substr(0, error.find("\nException raised from"));  // a C++ backtrace follows
      if (error.find("out of memory") != std::string::npos) throw OutOfMemory(error);
      throw std::runtime_error(error);
    }
    blocks_.push_back(Block(block));
    return static_cast<char*>(block->dl_tensor.data) + block->dl_tensor.byte_offset;
  }

 private:
  struct Release {
    void operator()(DLManagedTensorVersioned* block) const { block->deleter(block); }
  };
  using Block = std::unique_ptr<DLManagedTensorVersioned, Release>;

  std::vector<Block> blocks_;
};

}  // namespace seqlabel
