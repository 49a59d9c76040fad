#include "backends/cuda/driver/compiler.hpp"

#include <dlfcn.h>
#include <nvrtc.h>
#include <xxhash.h>

#include <algorithm>
#include <exception>
#include <mutex>
#include <optional>

#include "core/error.hpp"
#include "core/file.hpp"
#include "core/log.hpp"
#include "core/thread_pool.hpp"

namespace besra::cuda {
namespace {

constexpr std::size_t kFingerprintSize = 32;

void check(nvrtcResult result) {
  require(result == NVRTC_SUCCESS,
          result == NVRTC_ERROR_OUT_OF_MEMORY ? ErrorCode::kOutOfMemory : ErrorCode::kInternal,
          "NVRTC: {}", nvrtcGetErrorString(result));
}

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  return fmt::format("{}.{}", major, minor);
}

/// NVRTC opens this library by its bare name, and so looks neither beside itself nor in the RUNPATH
/// that led to it. One that is loaded already is found by that name. NVRTC reports a missing one.
void load_builtins() {
  const std::string name = "libnvrtc-builtins.so." + nvrtc_version();
  Dl_info nvrtc{};
  if (::dladdr(reinterpret_cast<void*>(&nvrtcVersion), &nvrtc) == 0) return;
  std::error_code ignored;
  const fs::path beside = fs::canonical(nvrtc.dli_fname, ignored).replace_filename(name);
  if (::dlopen(beside.c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr) {
    ::dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  }
}

std::vector<std::string> options_for(const KernelSource& source, int capability, CodeForm form) {
  // wgmma is in sm_90a alone, whose code no other GPU runs.
  const std::string architecture =
      form == CodeForm::kPtx ? fmt::format("compute_{}", capability)
                             : fmt::format("sm_{}{}", capability, capability == 90 ? "a" : "");
  return {"--gpu-architecture=" + architecture,
          "--std=c++20",
          "--minimal",
          "--device-int128",
          "--device-as-default-execution-space",
          "--ptxas-options=-v",
          fmt::format("--fmad={}", !source.rounds_as_host)};
}

class NvrtcProgram {
 public:
  explicit NvrtcProgram(const KernelSource& source) {
    std::vector<const char*> paths;
    std::vector<const char*> texts;
    for (const EmbeddedFile& file : embedded_files()) {
      paths.push_back(file.path);
      texts.push_back(file.text);
    }
    check(nvrtcCreateProgram(&handle_, source.text.c_str(), (source.entry + ".cu").c_str(),
                             static_cast<int>(paths.size()), texts.data(), paths.data()));
  }
  NvrtcProgram(const NvrtcProgram&) = delete;
  NvrtcProgram& operator=(const NvrtcProgram&) = delete;
  ~NvrtcProgram() { nvrtcDestroyProgram(&handle_); }

  nvrtcResult compile(const std::vector<std::string>& options) {
    std::vector<const char*> pointers;
    pointers.reserve(options.size());
    for (const std::string& option : options) pointers.push_back(option.c_str());
    return nvrtcCompileProgram(handle_, static_cast<int>(pointers.size()), pointers.data());
  }

  std::string log() const {
    std::string text = read(nvrtcGetProgramLogSize, nvrtcGetProgramLog);
    std::erase(text, '\0');
    return text;
  }
  std::string code(CodeForm form) const {
    return form == CodeForm::kPtx ? read(nvrtcGetPTXSize, nvrtcGetPTX)
                                  : read(nvrtcGetCUBINSize, nvrtcGetCUBIN);
  }

 private:
  std::string read(nvrtcResult (*get_size)(nvrtcProgram, std::size_t*),
                   nvrtcResult (*get)(nvrtcProgram, char*)) const {
    std::size_t size = 0;
    check(get_size(handle_, &size));
    std::string bytes(size, '\0');
    check(get(handle_, bytes.data()));
    return bytes;
  }

  nvrtcProgram handle_ = nullptr;
};

fs::path cache_path(const KernelSource& source, int capability, CodeForm form) {
  const std::string key =
      fmt::format("{} {} {} {}", toolchain_fingerprint(), options_for(source, capability, form),
                  source.entry, source.text);
  return cache_folder() / "cuda" / "kernels" / fingerprint(key);
}

}  // namespace

// An entry starts with its own fingerprint, since the driver trusts whatever code it is given.
std::optional<std::string> read_cached(const fs::path& path) {
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return std::nullopt;
  try {
    const Bytes bytes = map_file(path);
    const std::string_view code = bytes.text().substr(std::min(kFingerprintSize, bytes.size()));
    if (bytes.text().starts_with(fingerprint(code))) return std::string(code);
    log_at(LogLevel::kInfo, "{}: damaged, so it is made again", path.string());
  } catch (const Error& error) {
    log_message(LogLevel::kInfo, error.what());
  }
  return std::nullopt;
}

void write_cached(const fs::path& path, const std::string& code) {
  try {
    fs::create_directories(path.parent_path());
    write_file(path, bytes_of(fingerprint(code) + code));
  } catch (const std::exception& error) {
    static std::once_flag warned;
    std::call_once(warned, [&] {
      warn("GPU kernels cannot be cached, so each start will be slow (set BESRA_CACHE_DIR): {}",
           error.what());
    });
  }
}

std::string fingerprint(std::string_view content) {
  const XXH128_hash_t hash = XXH3_128bits(content.data(), content.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

const std::string& toolchain_fingerprint() {
  static const std::string result = [] {
    std::string content = nvrtc_version();
    for (const EmbeddedFile& file : embedded_files()) content.append(file.path).append(file.text);
    return fingerprint(content);
  }();
  return result;
}

int nearest_capability(int capability) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check(nvrtcGetSupportedArchs(known.data()));
  std::erase_if(known, [&](int one) { return one > capability; });
  return known.empty() ? capability : std::ranges::max(known);
}

Cubin compile_kernel(const KernelSource& source, int capability, CodeForm form) {
  static std::once_flag loaded;
  std::call_once(loaded, load_builtins);
  NvrtcProgram program(source);
  const nvrtcResult result = program.compile(options_for(source, capability, form));
  require(result != NVRTC_ERROR_INVALID_OPTION, ErrorCode::kDeviceUnavailable,
          "this NVRTC cannot compile for compute capability {}.{}: {}", capability / 10,
          capability % 10, program.log());
  require(result != NVRTC_ERROR_BUILTIN_OPERATION_FAILURE, ErrorCode::kDeviceUnavailable,
          "NVRTC is incomplete: {}", program.log());
  require(result != NVRTC_ERROR_COMPILATION, ErrorCode::kInternal,
          "the kernel {} does not compile:\n{}", source.entry, program.log());
  check(result);
  return {program.code(form), program.log()};
}

std::vector<Cubin> compile_kernels(std::span<const KernelSource> sources, int capability,
                                   CodeForm form) {
  std::vector<Cubin> cubins(sources.size());
  std::vector<std::size_t> missing;
  for (std::size_t index = 0; index < sources.size(); ++index) {
    if (auto code = read_cached(cache_path(sources[index], capability, form))) {
      cubins[index].code = std::move(*code);
    } else {
      missing.push_back(index);
    }
  }
  if (missing.empty()) return cubins;

  // The tuner asks for hundreds, one at a time.
  log_at(missing.size() > 1 ? LogLevel::kInfo : LogLevel::kDebug, "compiling {} GPU kernels",
         missing.size());
  run_side_by_side(std::ssize(missing), [&](std::int64_t job) {
    const std::size_t index = missing[job];
    cubins[index] = compile_kernel(sources[index], capability, form);
    write_cached(cache_path(sources[index], capability, form), cubins[index].code);
  });
  return cubins;
}

}  // namespace besra::cuda
