#include "cli/program.hpp"
#include "core/text.hpp"
#include "core/thread_pool.hpp"
#include "support/cell_detector.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using test::Outcome;
using testing::HasSubstr;

class GpuCommands : public test::ProgramTest {
 protected:
  GpuCommands() {
    test::write_cell_detector(folder_);
    for (int column = 0; column < 3; ++column) {
      Image picture(192, 128);
      test::paint_cell(picture, column, 1, 0);
      write_image(folder_ / kPictures[column], picture);
    }
  }

  static constexpr std::array kPictures{"0.jpg", "1.jpg", "2.png"};
};

TEST_F(GpuCommands, AMissingGpuIsAClearError) {
  const Outcome outcome = besra("detect cells.cfg 0.jpg --device cuda:999");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.errors,
              testing::ContainsRegex("no GPU number 999|NVIDIA driver|CUDA back end"));
}

TEST_F(GpuCommands, ALargeFolderKeepsItsOrderPastADamagedFile) {
  if (const Outcome trial = besra("detect cells.cfg 0.jpg --device cuda"); trial.status != 0) {
    ASSERT_THAT(trial.errors, testing::ContainsRegex("NVIDIA (driver|GPU)|CUDA back end"));
    GTEST_SKIP() << "needs a GPU: " << trial.errors;
  }
  const int files = 300 * available_cores() + 3;
  constexpr int kDamaged = 200;
  const auto name = [](int i) { return fmt::format("many/{:06}.jpg", i); };
  folder_.write(name(kDamaged), "\xff\xd8\xff\xd9");
  for (int i = 0; i < files; ++i) {
    if (i != kDamaged) fs::create_hard_link(folder_ / kPictures[i % 3], folder_ / name(i));
  }
  folder_.write("many/scan.ppm", "P3 1 1 255 0 0 0\nP3 1 1 255 255 0 0\n");
  const Outcome outcome =
      besra("detect cells.cfg many --device cuda --batch 8 --format yolo --output-dir out");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.errors, HasSubstr(name(kDamaged) + ": JPEG"));
  EXPECT_EQ(read_text(folder_ / "out/scan.page1.txt"), "");
  EXPECT_NE(read_text(folder_ / "out/scan.page2.txt"), "");
  for (int i = 0; i < files; ++i) {
    const fs::path result = folder_ / fmt::format("out/{:06}.txt", i);
    ASSERT_EQ(fs::exists(result), i != kDamaged) << result;
    if (i == kDamaged) continue;
    // A class, then the box's centre as a share of the width.
    ASSERT_NEAR(std::stod(read_text(result).substr(2)), (i % 3 + 0.5) / 3, 0.02) << result;
  }
}

}  // namespace
}  // namespace besra
