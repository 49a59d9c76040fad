// Which class gets which name.

#include "besra/detector.hpp"
#include "besra/log.hpp"
#include "core/text.hpp"
#include "detect/labels.hpp"
#include "detect/ssd_values.hpp"
#include "support/cell_detector.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using test::fails_with;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// Names and results are joined by commas, with nothing for an id that has no name.
std::string fitted(std::string_view list, Classes classes) {
  std::vector<std::string> names;
  for (const std::string_view name : split(list, ',')) names.emplace_back(name);
  const auto ids = fit_names(names, classes);
  if (!ids) return "refused";
  std::vector<std::string> result;
  for (const int id : *ids) result.push_back(id < 0 ? "" : names[id]);
  return fmt::format("{}", fmt::join(result, ","));
}

TEST(FitNames, IdsMayStartAtOneAndHaveGaps) {
  EXPECT_EQ(fitted(",a,b", {2}), "a,b");
  EXPECT_EQ(fitted("a,,b", {3}), "a,,b");
  EXPECT_EQ(fitted("a,,b", {2}), "a,b");
  // As COCO's 80 categories serve models of 80, 90 and 91 classes.
  EXPECT_EQ(fitted(",a,,,b", {2}), "a,b");
  EXPECT_EQ(fitted(",a,,,b", {4}), "a,,,b");
  EXPECT_EQ(fitted(",a,,,b", {5}), ",a,,,b");
  EXPECT_EQ(fitted(",a,,,b", {3}), "refused");
}

TEST(FitNames, ACountThatIsOffIsNotMended) {
  for (const char* names : {"a,b", "a,b,c,d", ",a,b", ",a,b,c,d", "background noise,a,b,c"})
    EXPECT_EQ(fitted(names, {3}), "refused") << names;
}

TEST(FitNames, ABackgroundThatIsNamedIsLeftOut) {
  for (const char* names : {"???,a,b", "__background__,a,b", "a,b,Background", ",BG,a,b",
                            "__ignore__,_background_,a,b"})
    EXPECT_EQ(fitted(names, {2}), "a,b") << names;
  EXPECT_EQ(fitted("???,a,???,b", {3}), "a,???,b");
}

TEST(FitNames, AModelWithABackgroundKeepsClassZeroForIt) {
  EXPECT_EQ(fitted(",a,b", {3, true}), ",a,b");
  EXPECT_EQ(fitted("a,b", {3, true}), ",a,b");
  EXPECT_EQ(fitted("bg,a,b", {3, true}), "bg,a,b");
  EXPECT_EQ(fitted(",bg,a,b", {3, true}), "bg,a,b");
  EXPECT_EQ(fitted("bg,a", {3, true}), "refused");
  EXPECT_EQ(fitted(",a,b,c", {3, true}), "refused");
}

TEST(FitNames, WithoutACountTheListMustShowWhereItStarts) {
  EXPECT_EQ(fitted("a,b", {0}), "a,b");
  EXPECT_EQ(fitted(",a,b", {0}), "refused");
  EXPECT_EQ(fitted(",a,b", {0, true}), ",a,b");
  EXPECT_EQ(fitted("a,b", {0, true}), "refused");
}

class Labels : public testing::Test {
 protected:
  Labels() {
    fs::remove(folder_ / "cells.names");
    set_log_callback([this](LogLevel, std::string_view text) { messages_.emplace_back(text); });
  }
  ~Labels() override { set_log_callback({}); }

  std::vector<std::string> labels(const Options& options = {}) const {
    return Detector(cells_, options).labels();
  }

  test::TempFolder folder_;
  fs::path cells_ = test::write_cell_detector(folder_);
  std::vector<std::string> messages_;
};

TEST_F(Labels, AGivenFileThatDoesNotFitIsRefused) {
  const fs::path file = folder_.write("x/a.txt", "a\nb\nc\n");
  EXPECT_THAT([&] { labels({.labels = file}); },
              fails_with("a.txt: has 3 names, but the model has 2 classes"));
}

TEST_F(Labels, AConfigOpensWithoutNamesThatDoNotFit) {
  const fs::path three = folder_.write("x/three.txt", "a\nb\nc\n");
  folder_.write("x/latin1.txt", "\xE9t\xE9\nb\n");
  const auto config = [&](const std::string& names) {
    return folder_.write("c.yaml", "model: cells.cfg\nlabels: " + names);
  };
  for (const char* names : {"[a]", "x/three.txt", "x/latin1.txt"}) {
    EXPECT_THAT(Detector(config(names)).labels(), ElementsAre("0", "1")) << names;
    EXPECT_THAT(std::exchange(messages_, {}), ElementsAre(HasSubstr("labels not used")));
  }
  EXPECT_THAT([&] { Detector(config("[a, b]"), {.labels = three}); }, fails_with("has 3 names"));
  EXPECT_THAT([&] { Detector(config("gone.txt")).labels(); }, fails_with("gone.txt"));
}

TEST_F(Labels, AFoundFileThatDoesNotFitIsNotUsed) {
  folder_.write("labels.json", R"(["a"])");
  EXPECT_THAT(labels(), ElementsAre("0", "1"));
  EXPECT_THAT(messages_, ElementsAre(HasSubstr("labels.json has 1 names")));
}

TEST_F(Labels, ADataSetsNamesServeOnlyWhereTheModelHasNone) {
  folder_.write("data.yaml", "names: [a, b]");
  EXPECT_THAT(labels(), ElementsAre("a", "b"));
  folder_.write("pet_label_map.pbtxt", "item { id: 2 name: 'd' } item { id: 1 name: 'c' }");
  EXPECT_THAT(labels(), ElementsAre("c", "d"));
  EXPECT_THAT(messages_, IsEmpty());
}

TEST_F(Labels, TheModelsOwnNamesMustFitToo) {
  Model model{.head = {.family = "yolov8", .classes = 3}, .labels = {"a", "b"}};
  settle_labels(model);
  EXPECT_THAT(model.labels, IsEmpty());
  EXPECT_THAT(messages_, ElementsAre(HasSubstr("has 2 names, but the model has 3")));
}

TEST_F(Labels, AnSsdShowsWhetherItHasABackground) {
  const LabelFile file{"a.pbtxt", {"", "a"}, LabelFile::Origin::kRequired};
  Model model{.head = {.family = "ssd", .classes = 2}, .label_files = {file}};
  EXPECT_THAT([&] { settle_labels(model); }, fails_with("has 1 names"));
  model.network.layers.push_back({.outputs = {ssd::kScoresWithBackground}});
  model.label_files = {file};
  settle_labels(model);
  EXPECT_THAT(model.labels, ElementsAre("0", "a"));
}

TEST_F(Labels, AModelsTextFilesMayBeUtf16) {
  const auto widen = [&](const std::string& name, const std::string& text) {
    std::string wide = "\xFF\xFE";
    for (const char c : text) wide += {c, '\0'};
    return folder_.write(name, wide);
  };
  widen("cells.cfg", read_text(cells_));
  widen("list.txt", "a\r\nb\r\n");
  widen("cells.data", "classes = 2\r\nnames = list.txt\r\n");
  EXPECT_THAT(labels(), ElementsAre("a", "b"));
  EXPECT_THAT(Detector(folder_ / "cells.weights").labels(), ElementsAre("a", "b"));
  EXPECT_THAT(Detector(widen("c.yaml", "model: cells.cfg\r\nlabels: [c, d]")).labels(),
              ElementsAre("c", "d"));
  const fs::path stream = widen("ds.txt",
                                "[property]\r\ncustom-network-config=cells.cfg\r\nmodel-file=cells."
                                "weights\r\nlabelfile-path=e.txt");
  widen("e.txt", "e;f");
  EXPECT_THAT(Detector(stream).labels(), ElementsAre("e", "f"));
}

}  // namespace
}  // namespace besra
