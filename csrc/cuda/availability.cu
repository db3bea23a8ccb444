// Whether a device can run the kernels, and if not, what the user can do about it.
#include "launch.cuh"

namespace seqlabel::cuda {
namespace {

constexpr int kOldestMajor = 7;  // the first compute capability with __grid_constant__

// That build checks its toolkit against the card and the driver. A newer driver alone may be no
// cure, as the kernels may lack this card's code too.
constexpr char kRebuild[] =
    ". In the source folder on this machine, `SEQLABEL_FAST_CUDA=1 pip install .` builds kernels "
    "that suit it, or says what it lacks";

// Never launched. It is built like the others, so it loads wherever they do.
__global__ void probe() {}

std::string dotted(int major, int minor) {
  return std::to_string(major) + "." + std::to_string(minor);
}

std::string cuda_version(int number) { return dotted(number / 1000, number % 1000 / 10); }

std::string driver_advice() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "no NVIDIA driver was found; install one";
  return "the kernels were built with CUDA " + cuda_version(CUDART_VERSION) +
         " but the driver supports only " + cuda_version(driver) + kRebuild;
}

std::string card_advice(int device) {
  int major = 0, minor = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
  if (major < kOldestMajor) {
    return "the kernels need compute capability " + dotted(kOldestMajor, 0) +
           " and this card has " + dotted(major, minor) +
           "; use a newer card, or move the tensors to the CPU";
  }
  return "the kernels were not built for compute capability " + dotted(major, minor) + kRebuild;
}

bool blames_the_driver(cudaError_t status) {
  return status == cudaErrorInsufficientDriver || status == cudaErrorCallRequiresNewerDriver ||
         status == cudaErrorUnsupportedPtxVersion;
}

// There is no machine code for the card, and none can be made from the PTX.
bool blames_the_build(cudaError_t status) {
  return status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction ||
         status == cudaErrorInvalidKernelImage || status == cudaErrorInvalidPtx ||
         status == cudaErrorJitCompilerNotFound || status == cudaErrorJitCompilationDisabled;
}

cudaError_t find_device(int device) {
  int devices = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&devices)) return status;
  return device >= 0 && device < devices ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t load_kernels(int device) {
  const DeviceGuard guard(device);
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(probe));
}

// Empty if the device can run the kernels.
std::string advice(int device) {
  if (const cudaError_t status = find_device(device)) {
    if (blames_the_driver(status)) return driver_advice();
    return "CUDA reports '" + std::string(cudaGetErrorString(status)) + "' for device " +
           std::to_string(device) + "; check nvidia-smi and CUDA_VISIBLE_DEVICES";
  }
  const cudaError_t status = load_kernels(device);
  if (blames_the_driver(status)) return driver_advice();
  if (blames_the_build(status)) return card_advice(device);
  // The caller remembers the answer, so what may pass, such as a full or busy card, must throw.
  check(status, "load the kernels of seqlabel_fast");
  return "";
}

}  // namespace

const char* why_unavailable(int device) {
  thread_local std::string message;
  message = advice(device);
  return message.empty() ? nullptr : message.c_str();
}

}  // namespace seqlabel::cuda
