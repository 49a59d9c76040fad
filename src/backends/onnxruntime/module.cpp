#include <dlfcn.h>

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include "backends/delegate/runtime_module.hpp"
#include "besra/version.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "network/element_types.hpp"

namespace besra::onnx_runtime {
namespace {

constexpr std::string_view kProviderSuffix = "ExecutionProvider";

const OrtApiBase& load_library() {
  constexpr ErrorCode kMissing = ErrorCode::kDeviceUnavailable;
  void* library = ::dlopen("libonnxruntime.so.1", RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? ::dlsym(library, "OrtGetApiBase") : nullptr;
  if (entry == nullptr) fail(kMissing, "ONNX Runtime does not load: {}", ::dlerror());
  const OrtApiBase& base = *reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
  const OrtApi* api = base.GetApi(ORT_API_VERSION);
  require(api != nullptr, kMissing, "ONNX Runtime {} is older than 1.{}, which Besra was built for",
          base.GetVersionString(), ORT_API_VERSION);
  Ort::InitApi(api);
  return base;
}

const OrtApiBase& library() {
  static const OrtApiBase& loaded = load_library();
  return loaded;
}

Ort::Env& environment() {
  library();
  // Never destroyed, since a model may outlive this module's statics. Errors come as exceptions.
  static auto* const kEnvironment = new Ort::Env(ORT_LOGGING_LEVEL_FATAL, "besra");
  return *kEnvironment;
}

template <class Action>
auto translating_errors(const Action& action) {
  try {
    return action();
  } catch (const Ort::Exception& error) {
    fail(ErrorCode::kUnsupported, "ONNX Runtime: {}", trim(error.what()));
  }
}

std::vector<std::string> providers() {
  library();
  std::vector<std::string> names = Ort::GetAvailableProviders();
  for (std::string& name : names) name = name.substr(0, name.find(kProviderSuffix));
  std::erase(names, "Azure");  // It calls a service, and runs no network.
  return names;
}

/// The provider as the library spells it.
std::string find_provider(const std::string& given) {
  const std::string wanted = lowercase(given.substr(0, given.find(kProviderSuffix)));
  const std::vector<std::string> names = providers();
  const auto found = std::ranges::find(names, wanted.empty() ? "cpu" : wanted, lowercase);
  require(found != names.end(), ErrorCode::kDeviceUnavailable,
          "this ONNX Runtime has no provider '{}', only {}: put a build that has it on "
          "LD_LIBRARY_PATH",
          printable(given), fmt::to_string(fmt::join(names, ", ")));
  return *found;
}

/// NVIDIA's two providers take their options through calls of their own.
template <class Settings>
auto make_settings(const std::map<std::string, std::string>& options, auto create, auto update,
                   void (*release)(Settings*)) {
  Settings* made = nullptr;
  Ort::ThrowOnError(create(&made));
  std::unique_ptr<Settings, void (*)(Settings*)> settings(made, release);
  std::vector<const char*> keys;
  std::vector<const char*> values;
  for (const auto& [key, value] : options) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
  Ort::ThrowOnError(update(made, keys.data(), values.data(), keys.size()));
  return settings;
}

void add_provider(Ort::SessionOptions& session, const RuntimeTarget& target) {
  const OrtApi& api = Ort::GetApi();
  const auto add_cuda = [&](const std::map<std::string, std::string>& options) {
    session.AppendExecutionProvider_CUDA_V2(*make_settings(options, api.CreateCUDAProviderOptions,
                                                           api.UpdateCUDAProviderOptions,
                                                           api.ReleaseCUDAProviderOptions));
  };
  const std::string provider = find_provider(target.device);
  if (provider == "CPU") {
    for (const auto& [key, value] : target.options)
      session.AddConfigEntry(key.c_str(), value.c_str());
  } else if (provider == "CUDA") {
    add_cuda(target.options);
  } else if (provider == "Tensorrt") {
    session.AppendExecutionProvider_TensorRT_V2(
        *make_settings(target.options, api.CreateTensorRTProviderOptions,
                       api.UpdateTensorRTProviderOptions, api.ReleaseTensorRTProviderOptions));
    // For the layers that TensorRT leaves.
    const auto gpu = target.options.find("device_id");
    add_cuda({{"device_id", gpu == target.options.end() ? "0" : gpu->second}});
  } else {
    session.AppendExecutionProvider(provider == "Xnnpack" ? "XNNPACK" : provider,
                                    {target.options.begin(), target.options.end()});
  }
}

Ort::Session make_session(const std::string& onnx, const RuntimeTarget& target) {
  require(target.precision != Precision::kFp16 && target.precision != Precision::kBf16,
          ErrorCode::kUnsupported,
          "ONNX Runtime computes in the model's own types, so --precision does not apply");
  const Ort::Env& shared = environment();
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(target.threads);
  // Its threads would otherwise spin while Besra's pre-process the next image.
  options.AddConfigEntry("session.force_spinning_stop", "1");
  // Without VNNI, its 8-bit sums would otherwise saturate.
  options.AddConfigEntry("session.x64quantprecision", "1");
  add_provider(options, target);
  return {shared, onnx.data(), onnx.size(), options};
}

Tensor to_tensor(Ort::Value value) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  const DType dtype = dtype_from_onnx(info.GetElementType());
  // A copy, since the session's arena owns the memory.
  Tensor tensor(dtype, info.GetShape());
  std::copy_n(static_cast<const std::byte*>(value.GetTensorRawData()), tensor.byte_size(),
              static_cast<std::byte*>(tensor.data()));
  return tensor;
}

class Session {
 public:
  Session(const std::string& onnx, const RuntimeTarget& target)
      : session_(make_session(onnx, target)) {
    const Ort::AllocatorWithDefaultOptions allocator;
    for (std::size_t i = 0; i < session_.GetInputCount(); ++i)
      inputs_.push_back(keep(session_.GetInputNameAllocated(i, allocator)));
    for (std::size_t i = 0; i < session_.GetOutputCount(); ++i)
      outputs_.push_back(keep(session_.GetOutputNameAllocated(i, allocator)));
  }

  std::vector<Tensor> run(std::span<const Tensor> inputs) {
    const auto host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
    std::vector<Ort::Value> values;
    for (const Tensor& input : inputs) {
      values.push_back(Ort::Value::CreateTensor(
          host, input.data(), input.byte_size(), input.shape().data(), input.shape().size(),
          static_cast<ONNXTensorElementDataType>(onnx_code_of(input.dtype()))));
    }
    std::vector<Tensor> results;
    for (Ort::Value& value : session_.Run({}, inputs_.data(), values.data(), values.size(),
                                          outputs_.data(), outputs_.size())) {
      results.push_back(to_tensor(std::move(value)));
    }
    return results;
  }

 private:
  const char* keep(Ort::AllocatedStringPtr name) {
    return names_.emplace_back(std::move(name)).get();
  }

  Ort::Session session_;
  std::vector<Ort::AllocatedStringPtr> names_;
  std::vector<const char*> inputs_;
  std::vector<const char*> outputs_;
};

RunWhole open(const std::string& onnx, const RuntimeTarget& target) {
  const auto session = translating_errors([&] { return std::make_shared<Session>(onnx, target); });
  return [session](std::span<const Tensor> inputs) {
    return translating_errors([&] { return session->run(inputs); });
  };
}

std::string runtime_version() { return library().GetVersionString(); }

}  // namespace
}  // namespace besra::onnx_runtime

extern "C" BESRA_API const besra::RuntimeModule* besra_onnxruntime_module() {
  using namespace besra;
  static constexpr RuntimeModule kModule{version, set_log_callback, onnx_runtime::open,
                                         onnx_runtime::runtime_version, onnx_runtime::providers};
  return &kModule;
}
