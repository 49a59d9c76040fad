#include "backends/registry/cuda_module.hpp"

#include <dlfcn.h>
#include <link.h>

#include "besra/version.hpp"
#include "core/file.hpp"
#include "core/log.hpp"

namespace besra {
namespace {

constexpr ErrorCode kUnavailable = ErrorCode::kDeviceUnavailable;
constexpr std::string_view kFileName = "libbesra_cuda.so";

/// The folder of the library or program that this code is in.
fs::path own_folder() {
  Dl_info info{};
  link_map* object = nullptr;
  ::dladdr1(kFileName.data(), &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  const bool is_program = object == nullptr || *object->l_name == '\0';
  return fs::weakly_canonical(is_program ? "/proc/self/exe" : object->l_name).parent_path();
}

fs::path find_module() {
  const fs::path folder = own_folder();
  const fs::path libraries = folder.parent_path() / "lib";
  for (const fs::path& place : {folder, libraries}) {
    if (fs::exists(place / kFileName)) return place / kFileName;
  }
  fail(kUnavailable,
       "this build of Besra has no CUDA back end ({} is not in {}): build it where the CUDA "
       "toolkit is installed",
       kFileName, libraries.string());
}

const CudaModule* load_module() {
  const fs::path path = find_module();
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(kUnavailable, "the CUDA back end does not load; it needs NVIDIA's libnvrtc ({})",
         ::dlerror());
  }
  const auto entry =
      reinterpret_cast<decltype(&besra_cuda_module)>(::dlsym(library, "besra_cuda_module"));
  require(entry != nullptr && entry()->version() == version(), kUnavailable,
          "{} is not the CUDA back end of Besra {}", path.string(), version());
  entry()->set_log_callback(log_message);
  return entry();
}

}  // namespace

const CudaModule& cuda_module() {
  static const CudaModule* const loaded = load_module();
  return *loaded;
}

}  // namespace besra
