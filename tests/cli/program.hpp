#pragma once

#include <gtest/gtest.h>

#include "support/files.hpp"

namespace besra::test {

struct Outcome {
  int status;
  std::string out;
  std::string errors;
};

/// Runs the real program in a folder of its own.
class ProgramTest : public testing::Test {
 protected:
  /// `arguments` is read by the shell. The locale is C.
  Outcome besra(const std::string& arguments) const;

  TempFolder folder_;
};

}  // namespace besra::test
