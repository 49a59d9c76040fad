#include "formats/plugins/plugin_operator.hpp"

#include <deque>

#include "core/limits.hpp"

namespace besra {
namespace {

static_assert(limits::kTensorRank == BESRA_PLUGIN_MAX_RANK);
static_assert(static_cast<int>(DType::kBool) == BESRA_BOOL);

/// Tensors as the table takes them.
class TensorList {
 public:
  explicit TensorList(std::size_t count) : items_(count) {}
  explicit TensorList(std::span<const TensorType> types) {
    for (const TensorType& type : types) add(type.dtype, type.shape, nullptr);
  }
  explicit TensorList(std::span<const Tensor> tensors) {
    for (const Tensor& tensor : tensors) add(tensor.dtype(), tensor.shape(), tensor.data());
  }

  besra_plugin_tensors view() { return {items_.data(), items_.size()}; }

  std::vector<TensorType> types() const {
    std::vector<TensorType> types;
    for (const besra_plugin_tensor& item : items_) {
      const auto dtype = static_cast<DType>(item.dtype);
      require(item.dtype >= 0 && item.dtype <= BESRA_BOOL &&
                  (!is_float(dtype) || dtype == DType::kF32) && item.rank >= 0 &&
                  item.rank <= BESRA_PLUGIN_MAX_RANK,
              "the plug-in gave output {} the type {} and the rank {}", types.size(), item.dtype,
              item.rank);
      types.push_back({dtype, {item.shape, item.shape + item.rank}});
    }
    return types;
  }

 private:
  void add(DType dtype, const Shape& shape, void* data) {
    require(shape.size() <= BESRA_PLUGIN_MAX_RANK, "the shape {} has too many axes", shape);
    items_.push_back(
        {static_cast<std::int32_t>(dtype), static_cast<std::int32_t>(shape.size()), {}, data});
    std::ranges::copy(shape, items_.back().shape);
  }

  std::vector<besra_plugin_tensor> items_;
};

/// Attributes as the table takes them. They point into the source, and into this.
class AttributeList {
 public:
  explicit AttributeList(const Attributes& attributes) {
    for (const auto& [name, attribute] : attributes) {
      items.push_back({.name = name.c_str()});
      std::visit([this](const auto& value) { set(value); }, attribute);
    }
  }

  std::vector<besra_plugin_attribute> items;

 private:
  // An empty vector may have no pointer, and the pointer says what kind the attribute is.
  template <class T>
  static const T* start(std::span<const T> values) {
    static const T none{};
    return values.empty() ? &none : values.data();
  }
  void set(std::span<const int64_t> values) {
    items.back().ints = start(values);
    items.back().count = values.size();
  }
  void set(std::span<const float> values) {
    items.back().floats = start(values);
    items.back().count = values.size();
  }
  void set(std::span<const std::string> values) {
    std::vector<const char*>& pointers = strings_.emplace_back();
    for (const std::string& value : values) pointers.push_back(value.c_str());
    items.back().strings = start<const char*>(pointers);
    items.back().count = values.size();
  }
  void set(const int64_t& value) { set(std::span(&value, 1)); }
  void set(const float& value) { set(std::span(&value, 1)); }
  void set(const std::string& value) { set(std::span(&value, 1)); }
  void set(const Tensor& value) {
    if (is_float(value.dtype()))
      return set(tensors_.emplace_back(value.to(DType::kF32)).values<const float>());
    set(tensors_.emplace_back(value.to(DType::kI64)).values<const int64_t>());
  }
  void set(const std::shared_ptr<const Network>&) const {
    fail(ErrorCode::kUnsupported, "the attribute '{}' is a graph, which a plug-in cannot take",
         items.back().name);
  }

  std::deque<std::vector<const char*>> strings_;
  std::vector<Tensor> tensors_;
};

class PluginOperator : public CustomOperator {
 public:
  /// make_state(&state) is called only if the operator has a state.
  template <class MakeState>
  PluginOperator(PluginEntry entry, std::size_t outputs, const MakeState& make_state)
      : entry_(std::move(entry)), name_(qualified_name(*entry_)), outputs_(outputs) {
    if (has_state()) check(make_state(*entry_, &state_));
  }
  PluginOperator(const PluginOperator&) = delete;
  PluginOperator& operator=(const PluginOperator&) = delete;
  ~PluginOperator() override {
    if (has_state()) entry_->destroy(state_);
  }

  const std::string& name() const override { return name_; }

  int version() const override { return entry_->version; }

  std::vector<TensorType> infer(std::span<const TensorType> inputs) const override {
    TensorList outputs(outputs_);
    check(entry_->infer(state_, TensorList(inputs).view(), outputs.view()));
    return outputs.types();
  }

  std::size_t workspace_bytes(std::span<const TensorType> inputs) const override {
    return entry_->workspace_size != nullptr
               ? entry_->workspace_size(state_, TensorList(inputs).view())
               : 0;
  }

  std::unique_ptr<CustomOperator> clone() const override {
    return std::make_unique<PluginOperator>(
        entry_, outputs_,
        [this](const auto& entry, void** copy) { return entry.clone(state_, copy); });
  }

  std::vector<std::byte> save() const override {
    if (!has_state()) return {};
    std::vector<std::byte> bytes(entry_->save(state_, nullptr, 0));
    entry_->save(state_, bytes.data(), bytes.size());
    return bytes;
  }

  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
           void* workspace) override {
    check(
        entry_->run_cpu(state_, TensorList(inputs).view(), TensorList(outputs).view(), workspace));
  }

  void enqueue(std::span<const Tensor> inputs, std::span<const Tensor> outputs, void* workspace,
               void* stream) override {
    require(entry_->run_cuda != nullptr, ErrorCode::kUnsupported,
            "the plug-in has no CUDA code for {}: use --device cpu", name_);
    check(entry_->run_cuda(state_, TensorList(inputs).view(), TensorList(outputs).view(), workspace,
                           stream));
  }

 private:
  bool has_state() const { return entry_->create != nullptr; }
  void check(const char* message) const {
    if (message != nullptr) fail(ErrorCode::kInvalidData, "{} says: {}", name_, message);
  }

  PluginEntry entry_;
  std::string name_;
  std::size_t outputs_;
  void* state_ = nullptr;
};

}  // namespace

std::string qualified_name(const besra_plugin_operator& entry) {
  return fmt::format("{}::{}", entry.domain, entry.name);
}

std::shared_ptr<const CustomOperator> create_operator(PluginEntry entry,
                                                      const Attributes& attributes,
                                                      std::size_t outputs) {
  const AttributeList list(attributes);
  return std::make_shared<PluginOperator>(
      std::move(entry), outputs, [&](const auto& table, void** state) {
        return table.create(list.items.data(), list.items.size(), state);
      });
}

std::shared_ptr<const CustomOperator> restore_operator(PluginEntry entry,
                                                       std::span<const std::byte> state,
                                                       std::size_t outputs) {
  return std::make_shared<PluginOperator>(
      std::move(entry), outputs,
      [&](const auto& table, void** made) { return table.load(state.data(), state.size(), made); });
}

}  // namespace besra
