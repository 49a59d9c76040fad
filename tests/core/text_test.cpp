#include "core/text.hpp"
#include <sys/stat.h>

#include "core/encoding.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using test::fails_with;
using testing::ElementsAre;

TEST(Text, ReadsEveryLineEndingAndDropsTheByteOrderMark) {
  const test::TempFolder folder;
  const std::string text = read_text(folder.write("a.txt", "\xEF\xBB\xBFone\r\n\ntwo\rthree"));
  EXPECT_THAT(split_lines(text), ElementsAre("one", "", "two", "three"));
}

TEST(Text, ReadsUtf16AndUtf32ByTheirMarks) {
  using namespace std::string_view_literals;
  const test::TempFolder folder;
  for (const std::string_view saved :
       {"\xFF\xFEx\0\x2B\x73\x3D\xD8\0\xDE"sv, "\xFE\xFF\0x\x73\x2B\xD8\x3D\xDE\0"sv,
        "\xFF\xFE\0\0x\0\0\0\x2B\x73\0\0\0\xF6\x01\0"sv}) {
    EXPECT_EQ(read_text(folder.write("wide.txt", saved)), "x猫😀");
  }
  EXPECT_THAT([&] { read_text(folder.write("cut.txt", "\xFF\xFEx\0y"sv)); },
              fails_with("cut.txt: starts as UTF-16"));
  EXPECT_THAT([&] { read_text(folder.write("bare.txt", "x\0y\0"sv)); },
              fails_with("bare.txt: is not UTF-8"));
}

TEST(Text, ALengthThatLooksLikeAMarkStaysBinary) {
  const std::string_view start("\xFF\xFE\0\0\0\0\0\0{}", 10);
  EXPECT_EQ(as_utf8({bytes_of(start)}).text(), start);
}

TEST(Text, EscapesTerminalControls) { EXPECT_EQ(printable("é\x1b[2J"), "é\\x1b[2J"); }

TEST(AtomicFile, LeavesTheOldContentUnlessCommitted) {
  const test::TempFolder folder;
  const fs::path path = folder.write("a", "old");
  AtomicFile{path}.write(bytes_of("new"));
  EXPECT_EQ(read_text(path), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(AtomicFile, KeepsLinksAndPermissionsAndSparesSpecialFiles) {
  const test::TempFolder folder;
  const fs::path path = folder.write("a", "old");
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("a", folder / "link");
  write_file(folder / "link", bytes_of("new"));
  EXPECT_EQ(read_text(path), "new");
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);

  ASSERT_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_ANY_THROW(write_file(folder / "pipe", bytes_of("new")));
  EXPECT_TRUE(fs::is_fifo(folder / "pipe"));
}

}  // namespace
}  // namespace besra
