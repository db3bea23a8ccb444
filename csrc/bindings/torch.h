// What the extension uses of PyTorch. Python hands it over at import, so nothing here is compiled
// or linked against one version of it.
#pragma once

#include <dlpack.h>
#include <pybind11/pybind11.h>

#include <cstdint>
#include <stdexcept>

namespace seqlabel {

namespace py = pybind11;

struct Torch {
  PyTypeObject* tensor_type = nullptr;
  PyObject* out_of_memory_error = nullptr;
  const DLPackExchangeAPI* exchange = nullptr;
  // From the stable C interface; both return 0 on success.
  int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain,
                          void (*body)(int64_t begin, int64_t end, void* state),
                          void* state) = nullptr;
  int32_t (*get_num_threads)(uint32_t* out) = nullptr;
};

inline Torch torch;

// Becomes torch.OutOfMemoryError, which programs that search for a batch size catch, or without
// PyTorch a MemoryError.
struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace seqlabel
