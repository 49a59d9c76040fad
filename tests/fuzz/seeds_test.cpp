#include <gmock/gmock.h>

#include <random>

#include "besra/log.hpp"
#include "fuzz/targets/targets.hpp"
#include "support/files.hpp"

namespace besra::fuzz {
namespace {

class Seeds : public testing::TestWithParam<Target> {
 protected:
  Seeds() {
    set_log_callback([](LogLevel, std::string_view) {});
    const fs::path folder = test::source_folder() / "tests/fuzz/seeds" / GetParam().name;
    for (const fs::path& file : fs::directory_iterator(folder))
      seeds_.emplace(file.filename(), map_file(file).text());
  }

  std::map<std::string, std::string> seeds_;
};

/// A fuzzer whose seeds are refused would try only the first checks.
TEST_P(Seeds, AreTaken) {
  ASSERT_FALSE(seeds_.empty());
  for (const auto& [name, seed] : seeds_)
    EXPECT_EQ(refusal_of(GetParam(), seed), std::nullopt) << name;
}

TEST_P(Seeds, AreTakenOrRefusedWhenDamaged) {
  constexpr int kTries = 40;
  std::minstd_rand random;
  int refused = 0;
  for (const auto& [name, seed] : seeds_) {
    for (int i = 0; i < kTries; ++i) {
      std::string damaged = seed;
      const std::size_t at = random() % seed.size();
      damaged[at] = static_cast<char>(i % 2 == 0 ? damaged[at] ^ (1 << i % 7) : 0);
      if (i % 4 == 0) damaged.resize(at);
      EXPECT_NO_THROW(refused += refusal_of(GetParam(), damaged).has_value()) << name << ' ' << i;
    }
  }
  EXPECT_GT(refused, 0);
}

INSTANTIATE_TEST_SUITE_P(Of, Seeds, testing::ValuesIn(targets().begin(), targets().end()),
                         [](const auto& info) { return std::string(info.param.name); });

}  // namespace
}  // namespace besra::fuzz
