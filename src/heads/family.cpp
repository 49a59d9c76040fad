#include "heads/family.hpp"

namespace besra::heads {

ValueId Subject::find(std::string_view name) const {
  const auto found = std::ranges::find(graph.values(), name, &Value::name);
  return found == graph.values().end() ? kNoValue
                                       : static_cast<ValueId>(found - graph.values().begin());
}

std::string_view Subject::metadata(const std::string& key) const {
  const auto found = model.metadata.find(key);
  return found == model.metadata.end() ? std::string_view() : found->second;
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
