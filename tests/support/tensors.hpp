#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/tensor.hpp"

namespace besra::test {

/// Uniform f32 values between `low` and `high`, the same for the same seed.
Tensor random_tensor(Shape shape, unsigned seed, float low = -1, float high = 1);

/// Equal types, and every |actual - expected| <= absolute + relative |expected|. A NaN or an
/// infinity matches only itself.
testing::AssertionResult all_close(const Tensor& actual, const Tensor& expected,
                                   double absolute = 1e-5, double relative = 1e-5);

/// |actual - expected| / |expected| in the L2 norm.
double relative_error(const Tensor& actual, const Tensor& expected);

/// Matches a callable that throws an Error whose message holds `text`.
inline auto fails_with(const std::string& text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

}  // namespace besra::test
