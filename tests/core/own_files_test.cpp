#include "core/own_files.hpp"

#include <gtest/gtest.h>

#include <fstream>

#include "support/files.hpp"

namespace besra {
namespace {

TEST(OwnFiles, KnowsAFileUntilItIsEditedWithAttributesOrWithout) {
  for (const bool attributes : {true, false}) {
    const test::TempFolder folder;
    const fs::path own = folder.write("own.txt", "");
    const fs::path other = folder.write("other.txt", "");
    OwnFiles(attributes).add(own);
    EXPECT_TRUE(OwnFiles(attributes).contains(own));
    EXPECT_FALSE(OwnFiles(attributes).contains(other));
    EXPECT_FALSE(OwnFiles(attributes).contains(folder / "missing.txt"));
    std::ofstream(own, std::ios::app) << "more";
    EXPECT_FALSE(OwnFiles(attributes).contains(own));
  }
}

}  // namespace
}  // namespace besra
