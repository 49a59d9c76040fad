// The files as people have them: mismatched, mangled, renamed, or from PyTorch.

#include "core/text.hpp"
#include "model_files.hpp"
#include "support/cell_detector.hpp"

namespace besra::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Files : public ModelFiles {
 protected:
  Files() { paint_cell(picture_, 2, 1, 0); }

  std::vector<std::string> labels(const Options& options = {}) const {
    return Detector(cells_, options).labels();
  }
  void expect_the_red_cell(const fs::path& model, const Options& options = {}) const {
    EXPECT_THAT(summary(Detector(model, options).detect(picture_)),
                ElementsAre("red 0.98 64.0 32.0 96.0 64.0"));
  }

  fs::path cells_ = write_cell_detector(folder_);
  Image picture_{96, 64};
};

std::string with_classes(int classes) {
  return net(32, 32) + fmt::format("[convolutional]\nfilters={}\n[yolo]\nanchors=1,1\nclasses={}\n",
                                   5 + classes, classes);
}

TEST_F(Files, WeightsOfTheWrongSizeGiveBothSizesAndTheLikelyClassCount) {
  const auto load = [&](int classes, std::size_t values) {
    return [=, this] { Detector(write(with_classes(classes), Floats(values))); };
  };
  EXPECT_THAT(load(80, 28), AllOf(fails_with("has 132 bytes"), fails_with("needs 1380"),
                                  fails_with("classes=2 "), fails_with("filters=7 ")));
  EXPECT_THAT(load(2, 340), AllOf(fails_with("has 1380 bytes"), fails_with("needs 132"),
                                  fails_with("classes=80 ")));
  EXPECT_THAT(load(2, 27),
              AllOf(fails_with("has 128 bytes"), fails_with("needs 132"), fails_with("cut short")));
}

TEST_F(Files, EveryTruncationOfTheWeightsIsRefused) {
  const std::string whole(map_file(folder_ / "cells.weights").text());
  for (std::size_t size = 0; size < whole.size(); ++size) {
    folder_.write("cells.weights", whole.substr(0, size));
    EXPECT_THAT([&] { labels(); }, fails_with("cells.weights")) << size;
  }
}

TEST_F(Files, OldWeightsHaveAShorterHeader) {
  std::string old(map_file(folder_ / "cells.weights").text());
  old[4] = 1;
  folder_.write("cells.weights", old.erase(12, 4));
  expect_the_red_cell(cells_);
}

TEST_F(Files, LineEndsMarksAndSpacesChangeNothing) {
  const std::string cfg = read_text(cells_);
  for (const char* end : {"\r\n", "\r", " \t\n", "\n\n"}) {
    const auto mangled = [&](std::string_view text) {
      return fmt::format("\xEF\xBB\xBF{}", fmt::join(split_lines(trim(text)), end));
    };
    folder_.write("cells.cfg", mangled(cfg));
    folder_.write("cells.names", mangled("red\ngreen"));
    expect_the_red_cell(cells_);
    EXPECT_THAT(labels(), ElementsAre("red", "green"));
  }
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(Files, CommentsEndAValueAndTheFirstOfARepeatedKeyCounts) {
  EXPECT_EQ(
      run("; a\n[conv] # b\n filters = 30 #testing\nfilters=2", {1, 1, 1}, {0}, Floats(60)).size(),
      30);
  EXPECT_THAT(warnings_, testing::Contains(HasSubstr("line 9: filters is repeated")));
}

TEST_F(Files, FailedDownloadsAreNamed) {
  folder_.write("cells.weights",
                "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n");
  EXPECT_THAT([&] { labels(); }, fails_with("cells.weights: is a Git LFS pointer"));
  folder_.write("cells.cfg", "\n\n<!DOCTYPE html>\n<html>\n[net]\n");
  EXPECT_THAT([&] { labels(); }, fails_with("cells.cfg: line 3: this is a web page"));
}

TEST_F(Files, EitherFileLeadsToTheOther) {
  expect_the_red_cell(folder_ / "cells.weights");
  fs::rename(folder_ / "cells.weights", folder_ / "cells_best.weights");
  expect_the_red_cell(cells_);
  fs::copy(folder_ / "cells_best.weights", folder_ / "cells_last.weights");
  EXPECT_THAT([&] { labels(); }, fails_with("cells_best.weights, cells_last.weights"));
  expect_the_red_cell(cells_, {.weights = folder_ / "cells_last.weights"});
}

TEST_F(Files, NamesDoNotChooseTheDialect) {
  for (const char* stem : {"yolov5", "yolor", "yolov2"}) {
    expect_the_red_cell(write_cell_detector(folder_, stem));
  }
}

TEST_F(Files, LabelsComeFromBesideTheModel) {
  fs::remove(folder_ / "cells.names");
  EXPECT_EQ(Detector(cells_).detect(picture_).items.at(0).label, "0");
  folder_.write("labels.txt", "a\nb\n");
  EXPECT_THAT(labels(), ElementsAre("a", "b"));
  folder_.write("data/obj.list", "c\nd\n");
  const fs::path data =
      folder_.write("cells.data", "classes= 2\r\nnames = build\\data\\obj.list\r\n");
  EXPECT_THAT(labels(), ElementsAre("c", "d"));
  EXPECT_THAT(labels({.labels = folder_ / "labels.txt"}), ElementsAre("a", "b"));
  EXPECT_THAT(labels({.labels = data}), ElementsAre("c", "d"));
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(Files, MoreThanAMillionLabelsAreRefused) {
  const fs::path many = folder_.write("many.txt", std::string(1'000'000, '\n') + "last");
  EXPECT_THAT([&] { labels({.labels = many}); }, fails_with("many.txt: is past the limit"));
}

TEST_F(Files, LabelsAreChosenByCountAndNeverGuessed) {
  fs::rename(folder_ / "cells.names", folder_ / "obj.names");
  folder_.write("coco.names", "a\nb\nc\n");
  EXPECT_THAT(labels(), ElementsAre("red", "green"));
  folder_.write("voc.names", "a\nb\n");
  EXPECT_EQ(Detector(cells_).detect(picture_).items.at(0).label, "0");
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("cannot choose")));
}

class Wts : public ModelFiles {
 protected:
  /// Generated cfgs have no training settings.
  Floats run_wts(const std::string& layers, const std::string& wts,
                 const Floats& input = {1, 0, 0, 0}) {
    folder_.write("model.wts", wts);
    return run_file(folder_.write("model.cfg", "[net]\nwidth=2\nheight=2\nchannels=1\n" + layers),
                    {1, 2, 2}, input);
  }
};

TEST_F(Wts, ArraysComeInPyTorchsOrderWithItsEpsilon) {
  const std::string layer = "[convolutional]\nstride=2\nactivation=linear\n";
  EXPECT_THAT(run_wts(layer, wts_file({{2}, {5}})), is_near({7}));
  const std::string normalized = layer + "batch_normalize=1\n";
  EXPECT_THAT(run_wts(normalized, wts_file({{4}, {0.2F}, {5}, {1}, {0.009F}})), is_near({11}));
  EXPECT_THAT(run_wts("[empty]\n[implicit_add]\nfilters=1\n[route]\nlayers=0\n" + normalized,
                      wts_file({{0}, {4}, {0.2F}, {5}, {1}, {0.0099F}})),
              is_near({11}));
}

TEST_F(Wts, AnEvenKernelIsPaddedAsInYolov5) {
  Floats kernel(36);
  kernel[2 * 6 + 2] = 3;
  EXPECT_THAT(run_wts("[convolutional]\nsize=6\nstride=2\npad=1\nactivation=linear",
                      wts_file({kernel, {0}})),
              is_near({3}));
}

TEST_F(Wts, BrokenFilesAreRefused) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"2\nw 1 3f800000\nb 1 3f80", "line 3: expected a value of 8 hex digits"},
      {"2\nw 1 3f800000\n", "has 1 of its 2 tensors"},
      {"1\nw 4000000000 3f800000\n", "cut short"},
      {"1\nw 1 3f800000\nb 1 3f800000", "more than the 1 tensors"},
      {"1\nw 1 3f800000\n", "has 1 values"},
      {"1\nbn.num_batches_tracked 1 00000000\n", "tensorrtx"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { run_wts("[convolutional]", entry.first); }, fails_with(entry.second));
  }
}

}  // namespace
}  // namespace besra::test
