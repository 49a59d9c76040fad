#include "support/tensors.hpp"

#include <cmath>

namespace besra::test {

Tensor random_tensor(Shape shape, unsigned seed, float low, float high) {
  Tensor tensor(DType::kF32, std::move(shape));
  auto* values = static_cast<float*>(tensor.data());
  std::uint64_t state = (seed + 1ULL) * 0x9E3779B97F4A7C15ULL;
  for (int64_t i = 0, size = tensor.size(); i < size; ++i) {
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    values[i] = low + (high - low) * static_cast<float>(state >> 40) * 0x1p-24F;
  }
  return tensor;
}

testing::AssertionResult all_close(const Tensor& actual, const Tensor& expected, double absolute,
                                   double relative) {
  if (type_of(actual) != type_of(expected)) {
    return testing::AssertionFailure()
           << fmt::format("got {}, expected {}", type_of(actual), type_of(expected));
  }
  const Tensor wide_actual = actual.to(DType::kF64);
  const Tensor wide_expected = expected.to(DType::kF64);
  const double* got = wide_actual.values<double>().data();
  const double* want = wide_expected.values<double>().data();
  for (int64_t i = 0, size = actual.size(); i < size; ++i) {
    if (got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]))) continue;
    if (std::isfinite(want[i]) &&
        std::abs(got[i] - want[i]) <= absolute + relative * std::abs(want[i])) {
      continue;
    }
    return testing::AssertionFailure() << fmt::format("element {} of {} is {}, expected {}", i,
                                                      type_of(actual), got[i], want[i]);
  }
  return testing::AssertionSuccess();
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  require(actual.shape() == expected.shape(), "got {}, expected {}", actual.shape(),
          expected.shape());
  const Tensor wide_actual = actual.to(DType::kF64);
  const Tensor wide_expected = expected.to(DType::kF64);
  const double* got = wide_actual.values<double>().data();
  const double* want = wide_expected.values<double>().data();
  double difference = 0;
  double norm = 0;
  for (int64_t i = 0, size = actual.size(); i < size; ++i) {
    difference += (got[i] - want[i]) * (got[i] - want[i]);
    norm += want[i] * want[i];
  }
  return difference == 0 ? 0 : std::sqrt(difference / norm);
}

}  // namespace besra::test
