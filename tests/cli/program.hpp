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
  /// `$besra` names the program. The locale is C.
  Outcome shell(const std::string& commands) const;
  Outcome besra(const std::string& arguments) const { return shell("\"$besra\" " + arguments); }

  TempFolder folder_;
};

}  // namespace besra::test
