#include "core/file.hpp"

#include <fstream>
#include <numeric>

#include "support/files.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

TEST(ReadFile, GivesACopyThatOutlastsTheFile) {
  const test::TempFolder folder;
  for (const int count : {0, 5, 600'001, 4'500'001}) {
    std::vector<int> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 1);
    const auto content = std::as_bytes(std::span(numbers));
    write_file(folder / "a", content);
    const Bytes bytes = read_file(folder / "a");
    std::ofstream(folder / "a") << "x";
    EXPECT_TRUE(std::ranges::equal(bytes.span, content)) << count;
  }
}

TEST(ReadFile, NamesAUrlWithoutItsSecrets) {
  EXPECT_THAT([] { read_file("rtsp://admin:hunter2@host/stream?key=1"); },
              test::fails_with("rtsp://host/stream: cannot open: it is a URL"));
}

}  // namespace
}  // namespace besra
