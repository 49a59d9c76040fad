#include <mutex>
#include <openvino/core/version.hpp>
#include <openvino/runtime/core.hpp>

#include "backends/delegate/runtime_module.hpp"
#include "besra/version.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace besra::open_vino {
namespace {

using Type = ov::element::Type_t;

/// In the order of DType.
constexpr std::array kTypes{Type::f32, Type::f16, Type::bf16,   Type::f64, Type::i8,
                            Type::u8,  Type::i16, Type::u16,    Type::i32, Type::u32,
                            Type::i64, Type::u64, Type::boolean};

ov::Core& core() {
  // Never destroyed, since a model may outlive this module's statics.
  static auto* const kCore = new ov::Core;
  return *kCore;
}

/// Its messages start with the places in its source that they passed.
std::string without_source_places(std::string_view message) {
  std::vector<std::string_view> lines;
  for (const std::string_view line : split_lines(message)) {
    const bool is_place = line.starts_with("Exception from ") || line.starts_with("Check '");
    if (!is_place && !trim(line).empty()) lines.push_back(trim(line));
  }
  return lines.empty() ? std::string(message) : fmt::format("{}", fmt::join(lines, " "));
}

template <class Action>
auto translating_errors(const Action& action) {
  try {
    return action();
  } catch (const ov::Exception& error) {
    fail(ErrorCode::kUnsupported, "OpenVINO: {}", without_source_places(error.what()));
  }
}

std::vector<std::string> devices() {
  return translating_errors([] { return core().get_available_devices(); });
}

std::string find_device(const std::string& given) {
  const std::string wanted = lowercase(given.empty() ? "cpu" : given);
  if (wanted == "cpu") return "CPU";  // Asking for the others loads all their drivers.
  for (const char* composite : {"auto", "hetero", "batch"}) {
    if (wanted.starts_with(composite)) return wanted == "auto" ? "AUTO" : given;
  }
  const std::vector<std::string> names = devices();
  for (const std::string& name : names) {
    if (lowercase(name) == wanted || lowercase(name) == wanted + ".0") return name;
  }
  fail(ErrorCode::kDeviceUnavailable, "OpenVINO has no device '{}' here, only {}", printable(given),
       fmt::to_string(fmt::join(names, ", ")));
}

ov::CompiledModel compile(const std::string& onnx, const RuntimeTarget& target) {
  const std::string device = find_device(target.device);
  ov::AnyMap properties(target.options.begin(), target.options.end());
  const auto compute_in = [&](Type type) {
    properties.insert(ov::hint::inference_precision(type));
  };
  if (target.precision == Precision::kFp16) compute_in(Type::f16);
  if (target.precision == Precision::kBf16) compute_in(Type::bf16);
  // Left to itself it takes BF16 on a CPU that has it, which moves the boxes.
  if (target.precision == Precision::kFp32 || device == "CPU") compute_in(Type::f32);
  if (device == "CPU") properties.insert(ov::inference_num_threads(target.threads));
  return core().compile_model(core().read_model(onnx, ov::Tensor()), device, properties);
}

Tensor to_tensor(const ov::Tensor& value) {
  const auto* const type = std::ranges::find(kTypes, static_cast<Type>(value.get_element_type()));
  require(type != kTypes.end(), ErrorCode::kUnsupported, "an output has the type {}",
          value.get_element_type().get_type_name());
  const ov::Shape& shape = value.get_shape();
  Tensor tensor(static_cast<DType>(type - kTypes.begin()), Shape(shape.begin(), shape.end()));
  std::copy_n(static_cast<const std::byte*>(value.data()), tensor.byte_size(),
              static_cast<std::byte*>(tensor.data()));
  return tensor;
}

class Session {
 public:
  Session(const std::string& onnx, const RuntimeTarget& target) : model_(compile(onnx, target)) {}

  std::vector<Tensor> run(std::span<const Tensor> inputs) {
    ov::InferRequest request = take_request();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Shape& shape = inputs[i].shape();
      request.set_input_tensor(i, {kTypes[static_cast<int>(inputs[i].dtype())],
                                   ov::Shape(shape.begin(), shape.end()), inputs[i].data()});
    }
    request.infer();
    std::vector<Tensor> results(model_.outputs().size());
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] = to_tensor(request.get_output_tensor(i));
    const std::lock_guard lock(mutex_);
    idle_.push_back(request);
    return results;
  }

 private:
  ov::InferRequest take_request() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return model_.create_infer_request();
    ov::InferRequest request = idle_.back();
    idle_.pop_back();
    return request;
  }

  ov::CompiledModel model_;
  std::mutex mutex_;
  std::vector<ov::InferRequest> idle_;
};

RunWhole open(const std::string& onnx, const RuntimeTarget& target) {
  const auto session = translating_errors([&] { return std::make_shared<Session>(onnx, target); });
  return [session](std::span<const Tensor> inputs) {
    return translating_errors([&] { return session->run(inputs); });
  };
}

std::string runtime_version() {
  return std::string(split(ov::get_openvino_version().buildNumber, '-').front());
}

}  // namespace
}  // namespace besra::open_vino

extern "C" BESRA_API const besra::RuntimeModule* besra_openvino_module() {
  using namespace besra;
  static constexpr RuntimeModule kModule{version, set_log_callback, open_vino::open,
                                         open_vino::runtime_version, open_vino::devices};
  return &kModule;
}
