#include "heads/family.hpp"

namespace besra::heads {

std::vector<ValueId> LoweredModel::outputs() const {
  if (interpreted) return {};
  return {graph.outputs().begin(), graph.outputs().begin() + output_count()};
}

int LoweredModel::output_count() const {
  return counts.empty() ? static_cast<int>(graph.outputs().size()) : counts.front().count;
}

ValueId LoweredModel::count_of(ValueId output) const {
  for (const OutputCount& counted : counts) {
    if (graph.outputs()[counted.output] == output) return graph.outputs()[counted.count];
  }
  return kNoValue;
}

ValueId LoweredModel::find(std::string_view name) const {
  const auto found = std::ranges::find(graph.values(), name, &Value::name);
  return found == graph.values().end() ? kNoValue
                                       : static_cast<ValueId>(found - graph.values().begin());
}

std::string_view LoweredModel::metadata(const std::string& key) const {
  const auto found = model.metadata.find(key);
  return found == model.metadata.end() ? std::string_view() : found->second;
}

bool holds_a_size(InputRole role) {
  return role == InputRole::kScaleHw || role == InputRole::kResizedSizeHw ||
         role == InputRole::kSourceSizeWh;
}

Placement made_up_placement(Size input) {
  return {.source = {3 * input.width, 5 * input.height},
          .input = input,
          .resized = input,
          .scale_x = 1.0F / 3,
          .scale_y = 1.0F / 5};
}

float stride_of(int input, int64_t cells) {
  const float ratio = static_cast<float>(input) / static_cast<float>(cells);
  const float power = std::exp2(std::round(std::log2(ratio)));
  for (const float stride : {power, 2 * power}) {
    if (std::abs(static_cast<float>(input) / stride - static_cast<float>(cells)) < 1) return stride;
  }
  return ratio;
}

Prior fractions_of(Size input) {
  const auto width = static_cast<float>(input.width);
  const auto height = static_cast<float>(input.height);
  return {.unit_x = width, .unit_y = height, .width = width, .height = height};
}

}  // namespace besra::heads
