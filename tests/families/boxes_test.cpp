#include "made_model.hpp"

namespace besra::test {
namespace {

TEST(Boxes, TooFewNamesLoseNoBox) {
  MadeModel made({32, 32});
  Model model = made.with_outputs({made.rows(made.map(8, {4, 4, 20, 20, 0.9F, 5}), 6)});
  model.label_files = {{"two.txt", {"a", "b"}, LabelFile::Origin::kGiven}};
  EXPECT_THAT(detect_at(model, 8, 8, {.head = "boxes"}), is_only(5, 0.9F, {4, 4, 20, 20}));
  EXPECT_THAT(model.labels, testing::ElementsAre("a", "b"));
}

}  // namespace
}  // namespace besra::test
