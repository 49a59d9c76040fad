#pragma once

// For the tests that link the CUDA back end.

#include <gtest/gtest.h>

#include <optional>

#include "backends/cuda/driver/device.hpp"
#include "besra/error.hpp"

namespace besra::test {

/// Makes the first GPU current, or skips the test.
class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    try {
      // Kept to the end, since starting a context takes longer than most tests.
      static const auto* const device = new auto(cuda::Device::open(0));
      scope_.emplace(**device);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kDeviceUnavailable) throw;
      GTEST_SKIP() << "needs a GPU: " << error.what();
    }
  }

 private:
  std::optional<cuda::Device::Scope> scope_;
};

}  // namespace besra::test
