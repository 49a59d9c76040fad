#include "core/text.hpp"
#include <sys/stat.h>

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

TEST(Text, RefusesUtf16ByName) {
  const test::TempFolder folder;
  const fs::path path = folder.write("wide.txt", std::string("\xFF\xFEx\0", 4));
  EXPECT_THAT([&] { read_text(path); }, fails_with("wide.txt: is not UTF-8"));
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
