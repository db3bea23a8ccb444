// One call from Python: it views and checks the tensors, then is the kernel's context.
#pragma once

#include <algorithm>
#include <array>
#include <string>

#include "../backend.h"
#include "torch.h"
#include "workspace.h"

namespace seqlabel {

struct Kernels {
  const Backend* backend;
  DLDeviceType device_type;
};

// The dtypes that an argument may have.
struct Kind {
  uint32_t dtypes;
  const char* name;
};

constexpr uint32_t bit(Dtype dtype) { return 1u << static_cast<int>(dtype); }

constexpr Kind kFloat32{bit(Dtype::float32), "float32"};
constexpr Kind kFloat64{bit(Dtype::float64), "float64"};
constexpr Kind kReal{kFloat32.dtypes | kFloat64.dtypes, "float32 or float64"};
constexpr Kind kFloat{kReal.dtypes | bit(Dtype::float16) | bit(Dtype::bfloat16), "floating-point"};
constexpr Kind kIndex{bit(Dtype::int64), "int64"};
constexpr Kind kFlag{bit(Dtype::boolean), "bool or uint8"};

constexpr int64_t kAnySize = -1;

template <int Rank>
using Shape = std::array<int64_t, Rank>;

class Call final : public Context {
 public:
  explicit Call(const Kernels& kernels) : kernels_(kernels) {}

  // A tensor of lower rank is given leading axes of size 1.
  template <int Rank>
  View<Rank> input(py::handle object, const char* name, Kind kind, const Shape<Rank>& shape) {
    const DLTensor tensor = borrow(object, name, kind);
    const int missing = Rank - tensor.ndim;
    View<Rank> view{static_cast<char*>(tensor.data) + tensor.byte_offset, dtype_of(tensor.dtype)};
    for (int axis = 0; axis < Rank; ++axis) {
      view.shape[axis] = axis < missing ? 1 : tensor.shape[axis - missing];
      view.strides[axis] = view.shape[axis] == 1 ? 1 : tensor.strides[axis - missing];
      if (missing < 0 || (shape[axis] != kAnySize && shape[axis] != view.shape[axis])) {
        throw py::value_error(std::string(name) + " must have shape " + spell(shape.data(), Rank) +
                              ", got " + spell(tensor.shape, tensor.ndim));
      }
    }
    return view;
  }

  template <int Rank>
  View<Rank> optional(py::handle object, const char* name, Kind kind, const Shape<Rank>& shape) {
    return object.is_none() ? View<Rank>{} : input<Rank>(object, name, kind, shape);
  }

  template <int Rank>
  View<Rank> output(py::handle object, const char* name, Kind kind, const Shape<Rank>& shape) {
    const View<Rank> view = input<Rank>(object, name, kind, shape);
    if (view.data && view.strides[Rank - 1] != 1 && !is_empty(view.shape, Rank)) {
      throw py::value_error(std::string(name) + " must be contiguous in its last axis");
    }
    return view;
  }

  int rank(py::handle object, const char* name, Kind kind) {
    return borrow(object, name, kind).ndim;
  }

  // All elements of a tensor that fills its memory, in memory order.
  View<1> flat(py::handle object, const char* name, Kind kind, int64_t expected = kAnySize) {
    const DLTensor tensor = borrow(object, name, kind);
    int64_t count = 1, extent = 1;
    for (int axis = 0; axis < tensor.ndim; ++axis) {
      count *= tensor.shape[axis];
      extent += (tensor.shape[axis] - 1) * tensor.strides[axis];
    }
    if ((count > 0 && extent != count) || (expected != kAnySize && count != expected)) {
      throw py::value_error(std::string(name) + " has the wrong size, or gaps in its memory");
    }
    void* data = static_cast<char*>(tensor.data) + tensor.byte_offset;
    return {data, dtype_of(tensor.dtype), {count}, {1}};
  }

  // For an output that may be large, and is about to be written for the first time.
  void expect_writes(const View<3>& view) const {
    if (device_.device_type != kDLCPU) return;
    const auto [B, T, K] = view.shape;
    prefer_huge_pages(view.data, B * T * K * size_of(view.dtype));
  }

  template <class Arguments>
  void run(Kernel<Arguments> Backend::* kernel, const Arguments& arguments) {
    if (!(kernels_.backend->*kernel)) {
      throw py::value_error("the " + std::string(kernels_.backend->name) +
                            " backend has no kernel for this operation");
    }
    if (device_.device_type == kDLCUDA &&
        torch.exchange->current_work_stream(device_.device_type, device_.device_id, &stream_) !=
            0) {
      throw py::error_already_set();
    }
    const py::gil_scoped_release released;
    (kernels_.backend->*kernel)(arguments, *this);
  }

  // Asked once, since another thread may change it during the call.
  int threads() const override {
    if (threads_ == 0) torch.get_num_threads(&threads_);
    return std::max(static_cast<int>(threads_), 1);
  }
  int device() const override { return device_.device_id; }
  void* stream() const override { return stream_; }

 private:
  DLTensor borrow(py::handle object, const char* name, Kind kind) {
    if (!PyObject_TypeCheck(object.ptr(), torch.tensor_type)) {
      throw py::type_error(std::string(name) + " must be a tensor");
    }
    DLTensor tensor;
    if (torch.exchange->dltensor_from_py_object_no_sync(object.ptr(), &tensor) != 0)
      throw py::error_already_set();
    if (!first_) {
      first_ = object;
      first_name_ = name;
      device_ = {kernels_.device_type, tensor.device.device_id};
    }
    if (tensor.device.device_type != device_.device_type ||
        tensor.device.device_id != device_.device_id) {
      throw std::runtime_error("Expected all tensors to be on the same device, but " +
                               std::string(name) + " is on " + attribute(object, "device") +
                               " and " + first_name_ + " on " + attribute(first_, "device"));
    }
    if (!(kind.dtypes & bit(dtype_of(tensor.dtype)))) {
      throw py::type_error(std::string(name) + " must be " + kind.name + ", got " +
                           attribute(object, "dtype"));
    }
    if (!tensor.data && !is_empty(tensor.shape, tensor.ndim)) {
      throw py::value_error(std::string(name) + " has no memory behind it");
    }
    return tensor;
  }

  void* allocate_bytes(int64_t count, int64_t times, size_t size) override {
    const int64_t bytes = bytes_of(count, times, size);
#ifndef SEQLABEL_EMULATED  // where the host stands in for the device
    if (device_.device_type == kDLCPU) return on_host_.allocate(bytes);
#endif
    return on_device_.allocate(bytes, device_);
  }

  void run_tasks(int tasks, void (*body)(const void*, int), const void* state) override {
    auto range = [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) body(state, static_cast<int>(task));
    };
    const auto trampoline = [](int64_t begin, int64_t end, void* callable) {
      (*static_cast<decltype(range)*>(callable))(begin, end);
    };
    if (torch.parallel_for(0, tasks, 1, trampoline, &range) != 0) {
      throw std::runtime_error("PyTorch could not start its threads");
    }
  }

  static Dtype dtype_of(DLDataType type) {
    if (type.code == kDLFloat && type.bits == 32) return Dtype::float32;
    if (type.code == kDLFloat && type.bits == 64) return Dtype::float64;
    if (type.code == kDLFloat && type.bits == 16) return Dtype::float16;
    if (type.code == kDLBfloat && type.bits == 16) return Dtype::bfloat16;
    if (type.code == kDLInt && type.bits == 64) return Dtype::int64;
    const bool flag = type.code == kDLBool || type.code == kDLUInt;
    return flag && type.bits == 8 ? Dtype::boolean : Dtype::none;
  }

  static bool is_empty(const int64_t* shape, int rank) {
    return std::find(shape, shape + rank, 0) != shape + rank;
  }

  static std::string spell(const int64_t* shape, int rank) {
    std::string text;
    for (int axis = 0; axis < rank; ++axis) {
      text += (axis ? ", " : "") + (shape[axis] == kAnySize ? "*" : std::to_string(shape[axis]));
    }
    return "(" + text + ")";
  }

  static std::string attribute(py::handle object, const char* name) {
    return py::str(object.attr(name));
  }

  const Kernels& kernels_;
  py::handle first_;  // the tensor whose device the others must share
  const char* first_name_ = nullptr;
  DLDevice device_{};
  void* stream_ = nullptr;
  mutable uint32_t threads_ = 0;
  HostWorkspace on_host_;
  DeviceWorkspace on_device_;
};

}  // namespace seqlabel
