// What a backend offers, and what the framework lends it for the length of one call.
#pragma once

#include <cstddef>

#include "operations.h"
#include "taggers/tables.h"
#include "taggers/tagging.h"

namespace seqlabel {

class Context {
 public:
  // Uninitialised memory on the tensors' device, aligned to 64 bytes, that lasts until the call
  // returns (on CUDA, until the work queued on the stream is done). Throws if there is none.
  // Only the calling thread may ask.
  template <class T>
  SEQLABEL_HOST_INLINE T* allocate(int64_t count, int64_t times = 1) {
    return static_cast<T*>(allocate_bytes(count, times, sizeof(T)));
  }

  // Runs body(0) to body(tasks - 1) on the framework's threads. The body must not throw.
  template <class Body>
  SEQLABEL_HOST_INLINE void parallel(int tasks, const Body& body) {
    if (tasks == 1) return body(0);
    run_tasks(
        tasks, [](const void* state, int task) { (*static_cast<const Body*>(state))(task); },
        &body);
  }

  virtual int threads() const = 0;
  virtual int device() const = 0;    // the tensors' CUDA device, which need not be the current one
  virtual void* stream() const = 0;  // the framework's current cudaStream_t on that device

 protected:
  ~Context() = default;

 private:
  virtual void* allocate_bytes(int64_t count, int64_t times, size_t size) = 0;
  virtual void run_tasks(int tasks, void (*body)(const void*, int), const void* state) = 0;
};

template <class Arguments>
using Kernel = void (*)(const Arguments&, Context&);

// Kernels run without the GIL and report failure by throwing a standard exception.
struct Backend {
  const char* name;
  Kernel<CrossEntropy> cross_entropy;
  Kernel<CrossEntropyBackward> cross_entropy_backward;
  Kernel<CrfLoss> crf_loss;
  Kernel<CrfConditionals> crf_conditionals;
  Kernel<CrfExpectation> crf_expectation;
  Kernel<CrfEntropy> crf_entropy;
  Kernel<CrfViterbi> crf_viterbi;
  Kernel<CrfTopk> crf_topk;
  Kernel<CrfPathsBackward> crf_paths_backward;
  Kernel<CrfSample> crf_sample;
  Kernel<Rescale> rescale;
  Kernel<VaryingLoss> varying_loss;
  Kernel<VaryingViterbi> varying_viterbi;
  // Null on the CPU.
  Kernel<Download> download;
  Kernel<RescaleSequences> rescale_sequences;
  Kernel<CrfScore> crf_score = nullptr;
  Kernel<VaryingExpectation> varying_expectation = nullptr;
  Kernel<VaryingEntropy> varying_entropy = nullptr;
  Kernel<VaryingTopk> varying_topk = nullptr;
  Kernel<VaryingPathsBackward> varying_paths_backward = nullptr;
  Kernel<VaryingSample> varying_sample = nullptr;
  // Null except on the CPU.
  Kernel<SumBags> sum_bags = nullptr;
  Kernel<SumBagsBackward> sum_bags_backward = nullptr;
  Kernel<Adagrad> adagrad = nullptr;
  Kernel<Recurrence> recurrence = nullptr;
  Kernel<RecurrenceBackward> recurrence_backward = nullptr;
  Kernel<CrossEntropyWithGradient> cross_entropy_with_gradient = nullptr;
  Kernel<CrfSpans> crf_spans = nullptr;
  Kernel<CrfEntities> crf_entities = nullptr;
  Kernel<Linear> linear = nullptr;
};

// clang-format off
namespace baseline { extern const Backend backend; }
namespace avx2 { extern const Backend backend; }    // on x86-64
namespace avx512 { extern const Backend backend; }  // on x86-64
// clang-format on

// Linked in when SEQLABEL_CUDA is defined. With SEQLABEL_EMULATED as well, the bindings offer it
// for CPU tensors under the name "emulated".
namespace cuda {
extern const Backend backend;
// Null if the kernels can run on this device; else why not, and what to do about it.
const char* why_unavailable(int device);
}  // namespace cuda

}  // namespace seqlabel
