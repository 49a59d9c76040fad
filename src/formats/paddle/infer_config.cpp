#include "formats/paddle/infer_config.hpp"

#include <yaml-cpp/yaml.h>

#include "core/limits.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"
#include "resolve/explain.hpp"

namespace besra {
namespace {

constexpr int kLargestSide = static_cast<int>(limits::kInputSide);
constexpr float kLargestValue = 1e6F;

/// The value of `key`, whatever its letter case; undefined if there is none.
YAML::Node entry(const YAML::Node& map, std::string_view key) {
  require(map.IsMap(), "line {}: expected keys and values", map.Mark().line + 1);
  for (const auto& pair : map) {
    if (lowercase(pair.first.Scalar()) == key && !pair.second.IsNull()) return pair.second;
  }
  return YAML::Node(YAML::NodeType::Undefined);
}

std::string word(const YAML::Node& map, std::string_view key) {
  const YAML::Node node = entry(map, key);
  return node ? lowercase(node.Scalar()) : "";
}

bool is_on(const YAML::Node& map, std::string_view key) {
  const YAML::Node node = entry(map, key);
  return !node || node.as<bool>();
}

/// N numbers, or one that stands for them all.
template <std::size_t N, class T>
std::optional<std::array<T, N>> numbers(const YAML::Node& map, std::string_view key, T least,
                                        T most) {
  const YAML::Node node = entry(map, key);
  if (!node) return std::nullopt;
  return with_context(fmt::format("line {}: {}", node.Mark().line + 1, key), [&] {
    require(node.IsScalar() || (node.IsSequence() && node.size() == N), "expected {} numbers", N);
    std::array<T, N> values{};
    for (std::size_t i = 0; i < N; ++i) {
      values[i] = parse_number((node.IsScalar() ? node : node[i]).Scalar(), least, most);
    }
    return values;
  });
}

template <class T>
std::optional<T> number(const YAML::Node& map, std::string_view key, T least, T most) {
  const auto one = numbers<1>(map, key, least, most);
  return one ? std::optional(one->front()) : std::nullopt;
}

Size size_of_step(const YAML::Node& step, std::string_view key) {
  const auto sides = numbers<2>(step, key, 1, kLargestSide);
  if (!sides) fail(ErrorCode::kInvalidData, "line {}: {} is missing", step.Mark().line + 1, key);
  return {sides->back(), sides->front()};
}

/// Follows the steps of the `Preprocess` list.
class Steps {
 public:
  explicit Steps(std::optional<Interpolation> filter) : filter_(filter) {}

  void read(const YAML::Node& step) {
    const std::string type = word(step, "type");
    if (type == "resize") {
      resize(step);
    } else if (type == "letterboxresize") {
      result_.size = size_of_step(step, "target_size");
      result_.resize = ResizeMode::kLetterbox;
      pad_with({127.5F, 127.5F, 127.5F});
    } else if (type == "pad") {
      result_.size = size_of_step(step, "size");
      pad_with(numbers<3>(step, "fill_value", -kLargestValue, kLargestValue).value_or(result_.pad));
    } else if (type == "padstride") {
      result_.size_multiple = std::max(1, number(step, "stride", -1, kLargestSide).value_or(1));
    } else if (type == "normalizeimage") {
      normalize(step);
    } else {
      require(type == "permute", ErrorCode::kUnsupported,
              "line {}: Besra does not know the pre-processing step '{}'", step.Mark().line + 1,
              printable(type));
    }
  }

  Preprocess finish() const {
    require(result_.size != Size{} || result_.short_side > 0, "Preprocess has no Resize step");
    Preprocess finished = result_;
    if (!padded_) finished.pad = finished.mean;  // PadStride adds zeros after normalising.
    return finished;
  }

 private:
  void resize(const YAML::Node& step) {
    const Size target = size_of_step(step, "target_size");
    if (is_on(step, "keep_ratio")) {
      result_.resize = ResizeMode::kTopLeft;
      result_.short_side = std::min(target.width, target.height);
      result_.long_side_limit = std::max(target.width, target.height);
    } else {
      result_.size = target;
    }
    using enum Interpolation;
    constexpr std::array kFilters{kNearest, kBilinear, kBicubic};  // By OpenCV's codes.
    const int code = number(step, "interp", 0, 4).value_or(1);
    require(filter_ || code < std::ssize(kFilters), ErrorCode::kUnsupported,
            "line {}: Besra lacks interp {}, OpenCV's {} filter: choose another with "
            "--interpolation, of which {} is the nearest",
            step.Mark().line + 1, code, code == 3 ? "area" : "Lanczos",
            code == 3 ? "antialias" : "bicubic");
    result_.interpolation = filter_ ? *filter_ : kFilters.at(code);
  }

  void normalize(const YAML::Node& step) {
    const float range = is_on(step, "is_scale") ? 255 : 1;
    const bool standardizes = word(step, "norm_type") != "none";
    const auto mean = numbers<3>(step, "mean", -kLargestValue, kLargestValue);
    const auto spread = numbers<3>(step, "std", 0.0F, kLargestValue);
    for (std::size_t c = 0; c < 3; ++c) {
      result_.mean[c] = standardizes && mean ? range * (*mean)[c] : 0;
      result_.std[c] = standardizes && spread ? range * (*spread)[c] : range;
      require(result_.std[c] > 0, "line {}: std cannot be 0", step.Mark().line + 1);
    }
  }

  /// `values` are in the units that the steps so far have left.
  void pad_with(const std::array<float, 3>& values) {
    for (std::size_t c = 0; c < 3; ++c) {
      result_.pad[c] = values[c] * result_.std[c] + result_.mean[c];
    }
    padded_ = true;
  }

  std::optional<Interpolation> filter_;
  Preprocess result_{.resize = ResizeMode::kStretch, .std = {1, 1, 1}};
  bool padded_ = false;
};

YAML::Node list(const YAML::Node& root, std::string_view key) {
  const YAML::Node node = entry(root, key);
  require(!node || node.IsSequence(), "line {}: {} must be a list", node.Mark().line + 1, key);
  return node;
}

void apply(Model& model, const YAML::Node& root, std::optional<Interpolation> filter) {
  Steps steps(filter);
  for (const YAML::Node& step : list(root, "preprocess")) steps.read(step);
  model.preprocess = steps.finish();
  model.labels.clear();
  for (const YAML::Node& label : list(root, "label_list")) model.labels.push_back(label.Scalar());
  if (const YAML::Node nms = entry(root, "nms")) {
    if (!model.head.named_nms.matrix)
      model.head.stated.iou = number(nms, "nms_threshold", 0.0F, 1.0F);
    // -1 stands for no limit.
    if (const auto kept = number(nms, "keep_top_k", -1, std::numeric_limits<int>::max())) {
      model.head.stated.max_detections = std::max(*kept, 0);
    }
  }
}

}  // namespace

void apply_infer_config(Model& model, const fs::path& folder, std::optional<Interpolation> filter) {
  if (std::ranges::count(model.network.inputs, "image", &TensorInfo::name) == 0) return;
  for (const char* name : {"infer_cfg.yml", "inference.yml"}) {
    const fs::path path = folder / name;
    std::error_code ignored;
    if (!fs::is_regular_file(path, ignored)) continue;
    const std::string text = read_text(path);
    with_context(path.string(), [&] { apply(model, YAML::Load(text), filter); });
    const Evidence stated{Evidence::kStated, fmt::format("from {}", name)};
    if (!model.labels.empty()) model.evidence["labels"] = stated;
    record_preprocess(model, stated);
    return;
  }
}

}  // namespace besra
