// Stands in for the CUDA runtime: one device, whose memory is the host's, and whose launches the
// interpreter runs at once. It is linked into the extension, beside nvcc's objects.
#include <cuda_runtime_api.h>

#include <cstring>
#include <map>

#include "library.h"

namespace {

// Each kernel's mangled name, by the address of its stub. They register as the module loads.
std::map<const void*, const char*>& names() {
  static std::map<const void*, const char*> names;
  return names;
}

cudaError_t refuse(const char* what) { return sass_note_fault(what), cudaErrorNotSupported; }

}  // namespace

extern "C" {

// What the code that nvcc generates for the host calls.
void** __cudaRegisterFatBinary(void*) {
  static void* handle;
  return &handle;
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterFunction(void**, const char* stub, char* name, ...) { names()[stub] = name; }
void __cudaRegisterVar(void**, ...) {}
char __cudaInitModule(void**) { return 0; }

// A stub names these, but only a launch with <<<>>> would call it.
cudaError_t __cudaPopCallConfiguration(...) { return refuse("a launch with <<<>>>"); }
cudaError_t __cudaGetKernel(...) { return cudaErrorNotSupported; }
cudaError_t __cudaLaunchKernel(...) { return cudaErrorNotSupported; }
cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t) {
  return refuse("a launch with cudaLaunchKernel");
}

cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidDevice; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "the interpreter has noted a fault"; }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  if (attribute != cudaDevAttrMultiProcessorCount) return refuse("an unknown device attribute");
  return *value = sass_multiprocessors(), cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind, cudaStream_t) {
  return std::memcpy(to, from, size), cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t size, cudaStream_t) {
  return std::memset(to, byte, size), cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* stub,
                                void** arguments) {
  const dim3 grid = config->gridDim, block = config->blockDim;
  if (grid.y * grid.z * block.y * block.z != 1) return refuse("a launch in several dimensions");
  bool is_cooperative = false;
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const cudaLaunchAttribute& attribute = config->attrs[i];
    if (attribute.id != cudaLaunchAttributeCooperative)
      return refuse("an unknown launch attribute");
    is_cooperative = attribute.val.cooperative;
  }
  const bool ran = sass_launch(names().at(stub), grid.x, block.x, config->dynamicSmemBytes,
                               is_cooperative, arguments);
  return ran ? cudaSuccess : cudaErrorUnknown;
}

}  // extern "C"
