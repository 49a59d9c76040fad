#include "formats/darknet/importer.hpp"

#include <algorithm>
#include <cmath>

#include "formats/darknet/activations.hpp"

namespace besra::darknet {
namespace {

/// A run that diverged leaves NaN in every array, so the large kernels need not be searched.
void check_values(Parameter::Role role, std::span<const float> values, float epsilon) {
  if (role == Parameter::kKernel) return;
  require(std::ranges::all_of(values, [](float value) { return std::isfinite(value); }),
          "its weights hold NaN or infinity: the training diverged, or the file is damaged");
  require(role != Parameter::kVariance || std::ranges::min(values) > -epsilon,
          "its weights hold a negative variance: they were not made for this cfg");
}

}  // namespace

const Feature& Importer::layer(int64_t reference) const {
  const int64_t index = reference < 0 ? std::ssize(features) + reference : reference;
  require(0 <= index && index < std::ssize(features),
          "refers to layer {}, but only {} layers come before it", reference, features.size());
  const Feature& feature = features[index];
  require(feature.unusable.empty(), ErrorCode::kUnsupported, "reads layer {}, {}", index,
          feature.unusable);
  feature.is_read = true;
  return feature;
}

std::string Importer::take(Parameter::Role role, const Shape& shape) {
  parameters.push_back({role, shape, static_cast<int>(features.size())});
  const int64_t count = element_count(shape);
  const int64_t start = std::exchange(floats_taken, floats_taken + count);
  if (!weights.values) return builder.weight({});
  const std::span<float> values = weights.values.values<float>().subspan(start, count);
  check_values(role, values, dialect.epsilon);
  return builder.weight(
      Tensor::borrow(DType::kF32, shape, values.data(), std::make_shared<Tensor>(weights.values)));
}

std::string Importer::filled(const Shape& shape, float value) {
  return builder.add("Expand", {builder.scalar(value), builder.ints(shape)});
}

Feature Importer::activated(const Section& section, Feature feature, std::string_view fallback) {
  feature.value = activate(builder, section.text("activation", fallback), feature.value);
  return feature;
}

void Importer::require_same_size(const Feature& a, const Feature& b) const {
  if (a.same_size(b)) return;
  double stride = 1;
  for (const Feature& feature : features) {
    if (feature.width * feature.height <= 1) continue;
    stride = std::max(stride, std::sqrt(static_cast<double>(image.width * image.height) /
                                        static_cast<double>(feature.width * feature.height)));
  }
  const int64_t multiple = int64_t{1} << std::lround(std::log2(stride));
  require(
      image.width % multiple == 0 && image.height % multiple == 0,
      "cannot join {} and {} for an input of {}x{}; its width and height must be multiples of {}",
      a.shape(), b.shape(), image.width, image.height, multiple);
  fail(ErrorCode::kInvalidData, "cannot join {} and {}, which differ in width or height", a.shape(),
       b.shape());
}

void refuse_keys(const Section& section, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    require(!section.flag(key), ErrorCode::kUnsupported, "{}={} is not supported", key,
            section.integer(key, 0, -Section::kLargest));
  }
}

}  // namespace besra::darknet
