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

Preprocess with_imagenet_statistics(Preprocess preprocess) noexcept {
  preprocess.mean = {123.675F, 116.28F, 103.53F};
  preprocess.std = {58.395F, 57.12F, 57.375F};
  return preprocess;
}

Preprocess with_bgr_imagenet_statistics(Preprocess preprocess) noexcept {
  preprocess = with_imagenet_statistics(preprocess);
  preprocess.color = ColorOrder::kBgr;
  std::ranges::reverse(preprocess.mean);
  std::ranges::reverse(preprocess.std);
  return preprocess;
}

Preprocess padded_with_mean(Preprocess preprocess) noexcept {
  preprocess.pad = preprocess.mean;
  return preprocess;
}

}  // namespace besra::heads
