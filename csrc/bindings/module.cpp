// The Python module: the backends that this machine can run, each with a method for each kernel.
#include "arguments.h"
#include "decoding.h"
#include "json.h"
#include "recurrence.h"
#include "tagging.h"

#ifdef SEQLABEL_AVX
#include "processor.h"
#endif

// The builder defines it as the cause and the cure.
#ifndef SEQLABEL_WHY_NO_CUDA
#define SEQLABEL_WHY_NO_CUDA "this build has no CUDA kernels"
#endif

namespace seqlabel {
namespace {

void connect(py::handle tensor_type, py::handle exchange, uintptr_t parallel_for,
             uintptr_t get_num_threads, py::handle out_of_memory_error) {
  const void* api = PyCapsule_GetPointer(exchange.ptr(), "dlpack_exchange_api");
  if (!api) throw py::error_already_set();
  const auto* table = static_cast<const DLPackExchangeAPI*>(api);
  if (table->header.version.major != DLPACK_MAJOR_VERSION ||
      !table->dltensor_from_py_object_no_sync) {
    throw py::import_error("its DLPack exchange table is of another kind");
  }
  torch.exchange = table;
  torch.tensor_type = reinterpret_cast<PyTypeObject*>(tensor_type.inc_ref().ptr());
  torch.out_of_memory_error = out_of_memory_error.inc_ref().ptr();
  torch.parallel_for = reinterpret_cast<decltype(torch.parallel_for)>(parallel_for);
  torch.get_num_threads = reinterpret_cast<decltype(torch.get_num_threads)>(get_num_threads);
}

// Fastest first.
py::list cpu_backends() {
  py::list found;
  const auto offer = [&](const Backend& backend) { found.append(Kernels{&backend, kDLCPU}); };
#ifdef SEQLABEL_AVX
  const InstructionSets usable = usable_instruction_sets();
  if (usable.avx512) offer(avx512::backend);
  if (usable.avx2) offer(avx2::backend);
#endif
  offer(baseline::backend);
#ifdef SEQLABEL_EMULATED
  static Backend emulated = cuda::backend;
  emulated.name = "emulated";
  offer(emulated);
#endif
  return found;
}

void translate(std::exception_ptr error) {
  try {
    if (error) std::rethrow_exception(error);
  } catch (const OutOfMemory& failure) {
    PyErr_SetString(torch.exchange ? torch.out_of_memory_error : PyExc_MemoryError, failure.what());
  }
}

}  // namespace
}  // namespace seqlabel

PYBIND11_MODULE(_seqlabel_fast, module) {
  using namespace seqlabel;
  py::register_local_exception_translator(translate);
  module.def("connect", connect);
  module.def("cpu_backends", cpu_backends);
  module.def("json_lines", bindings::json_lines);
#if defined(SEQLABEL_CUDA) && !defined(SEQLABEL_EMULATED)
  module.def("cuda_backend", [] { return Kernels{&cuda::backend, kDLCUDA}; });
  module.def("why_cuda_is_unavailable", cuda::why_unavailable);
#else
  module.def("why_cuda_is_unavailable", [](int) { return SEQLABEL_WHY_NO_CUDA; });
#endif

  py::class_<Kernels>(module, "Kernels", py::module_local())
      .def_property_readonly("name", [](const Kernels& kernels) { return kernels.backend->name; })
      .def_property_readonly("has_cross_entropy_with_gradient",
                             [](const Kernels& kernels) {
                               return kernels.backend->cross_entropy_with_gradient != nullptr;
                             })
      .def("cross_entropy", bindings::cross_entropy)
      .def("cross_entropy_backward", bindings::cross_entropy_backward)
      .def("cross_entropy_early", bindings::cross_entropy_early)
      .def("cross_entropy_early_backward", bindings::cross_entropy_early_backward)
      .def("cross_entropy_with_gradient", bindings::cross_entropy_with_gradient)
      .def("crf_loss", bindings::crf_loss)
      .def("crf_partial_loss", bindings::crf_partial_loss)
      .def("check_chain", bindings::check_chain)
      .def("is_right_padded", bindings::is_right_padded)
      .def("crf_conditionals", bindings::crf_conditionals)
      .def("crf_spans", bindings::crf_spans)
      .def("crf_expectation", bindings::crf_expectation)
      .def("crf_score", bindings::crf_score)
      .def("crf_entropy", bindings::crf_entropy)
      .def("crf_viterbi", bindings::crf_viterbi)
      .def("crf_decode", bindings::crf_decode)
      .def("crf_topk", bindings::crf_topk)
      .def("crf_paths_backward", bindings::crf_paths_backward)
      .def("crf_sample", bindings::crf_sample)
      .def("encode_text", bindings::encode_text)
      .def("own_features", bindings::own_features)
      .def("emissions", bindings::emissions)
      .def("best_paths", bindings::best_paths)
      .def("posteriors", bindings::posteriors)
      .def("make_bags", bindings::make_bags)
      .def("sum_bags", bindings::sum_bags)
      .def("sum_bags_backward", bindings::sum_bags_backward)
      .def("adagrad", bindings::adagrad)
      .def_property_readonly("has_recurrence", bindings::has_recurrence)
      .def("recurrence", bindings::recurrence)
      .def("recurrence_backward", bindings::recurrence_backward)
      .def_property_readonly(
          "keeps_sequences_apart",
          [](const Kernels& kernels) { return kernels.backend->rescale_sequences != nullptr; })
      .def("rescale_sequences", bindings::rescale_sequences)
      .def("rescale", bindings::rescale);
}
