#include "backends/cuda/driver/compiler.hpp"

#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <mutex>

#include "core/error.hpp"
#include "core/file.hpp"
#include "core/log.hpp"
#include "core/thread_pool.hpp"

namespace besra::cuda {
namespace {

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

/// The embedded files that the text names in an #include.
std::vector<const EmbeddedFile*> direct_includes(std::string_view text) {
  constexpr std::string_view kDirective = "#include \"";
  std::vector<const EmbeddedFile*> files;
  for (auto at = text.find(kDirective); at != std::string_view::npos; at = text.find(kDirective)) {
    text.remove_prefix(at + kDirective.size());
    const auto found =
        std::ranges::find(embedded_files(), text.substr(0, text.find('"')), &EmbeddedFile::path);
    if (found != embedded_files().end()) files.push_back(&*found);
  }
  return files;
}

struct FileSummary {
  std::string fingerprint;
  std::vector<const EmbeddedFile*> includes;
};

const FileSummary& summary_of(const EmbeddedFile* embedded) {
  static const std::vector<FileSummary> summaries = [] {
    std::vector<FileSummary> all;
    for (const EmbeddedFile& file : embedded_files()) {
      all.push_back({fingerprint(file.text), direct_includes(file.text)});
    }
    return all;
  }();
  return summaries[embedded - embedded_files().data()];
}

/// A kernel stays cached through a release that changes none of the files that it includes.
fs::path cache_path(const KernelSource& source, int capability, CodeForm form) {
  std::string key = fmt::format("{} {} {} {}", nvrtc_version(),
                                options_for(source, capability, form), source.entry, source.text);
  for (const EmbeddedFile* file : included_files(source.text)) key += summary_of(file).fingerprint;
  return cache_folder() / "cuda" / "kernels" / fingerprint(key);
}

}  // namespace

std::vector<const EmbeddedFile*> included_files(std::string_view text) {
  std::vector<const EmbeddedFile*> files = direct_includes(text);
  for (std::size_t index = 0; index < files.size(); ++index) {
    for (const EmbeddedFile* file : summary_of(files[index]).includes) {
      if (std::ranges::count(files, file) == 0) files.push_back(file);
    }
  }
  return files;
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
