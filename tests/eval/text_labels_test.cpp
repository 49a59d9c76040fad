#include "eval/evaluate.hpp"
#include "eval/sets.hpp"
#include "support/cell_detector.hpp"

namespace besra::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;

using Folders = DataSets;

TEST_F(Folders, PairsImagesAndLabelsInSubfolders) {
  touch({"images/a.jpg", "images/day2/a.PNG", "images/day2/b.jpg", "images/c.v1.jpg",
         "images/.cache/a.jpg", "images/@eaDir/a.jpg/small.jpg"});
  label("labels/a.txt", 0);
  label("labels/day2/A.txt", 1);
  label("labels/c.v1.jpg.txt", 1);
  folder_.write("labels/README.txt", "Made in 2020\n");
  touch({"labels/gone.txt"});
  fs::create_directory_symlink("..", folder_ / "images/day2/loop");
  const auto expected = ElementsAre("images/a.jpg: cat", "images/c.v1.jpg: dog",
                                    "images/day2/a.PNG: dog", "images/day2/b.jpg:");
  EXPECT_THAT(summary("labels", "images"), expected);
  EXPECT_THAT(summary(".", "."), expected);
  EXPECT_EQ(read("labels", "images").samples[2].id, Id("day2/a"));
}

TEST_F(Folders, FlatLabelsServeNestedImagesWhoseNamesDiffer) {
  touch({"images/x/a.jpg", "images/y/b.jpg"});
  label("labels/a.txt", 0);
  label("labels/b.txt", 1);
  EXPECT_THAT(summary("labels", "images"),
              ElementsAre("images/x/a.jpg: cat", "images/y/b.jpg: dog"));
  EXPECT_THAT(summary("labels/b.txt", "images"), ElementsAre("images/y/b.jpg: dog"));
  touch({"images/y/a.jpg"});
  EXPECT_THAT(reading("labels", "images"), fails_with("a.txt: could be the labels of"));
}

TEST_F(Folders, NothingIsDroppedOrPairedByAGuess) {
  touch({"images/a.jpg"});
  label("labels/a.txt", 0);
  for (const auto& [name, message] : {std::pair("labels/b.txt", "b.txt: fits no picture"),
                                      {"labels/a.jpg.txt", "a.jpg: has labels in both"},
                                      {"images/a.png", "a.txt: could be the labels of"}}) {
    label(name, 0);
    EXPECT_THAT(reading("labels", "images"), fails_with(message));
    fs::remove(folder_ / name);
  }
}

TEST_F(Folders, LabelsInAnotherFormatAreNotTakenForNone) {
  touch({"images/a.jpg", "images/b.jpg", "labels/a.xml", "images/b.npy"});
  label("labels/a.txt", 0);
  folder_.write("val.txt", "images/a.jpg\nimages/b.jpg");
  folder_.write("data.yaml", "nc: 2\nval: val.txt");
  for (const char* name : {"labels/b.xml", "labels/B.jpg.json", "images/b.xml"}) {
    touch({name});
    EXPECT_THAT(reading("labels", "images"), fails_with("b.jpg: has no text labels")) << name;
    EXPECT_THAT(reading("data.yaml"), fails_with("b.jpg: has no text labels")) << name;
    fs::remove(folder_ / name);
  }
  EXPECT_THAT(summary("data.yaml"), ElementsAre("images/a.jpg: cat", "images/b.jpg:"));
}

TEST_F(Folders, AnotherSplitIsNotTakenForPicturesOfNothing) {
  touch({"images/val/a.jpg", "images/val/night/b.jpg"});
  label("labels/val/a.txt", 0);
  EXPECT_THAT(summary("labels", "images"),
              ElementsAre("images/val/a.jpg: cat", "images/val/night/b.jpg:"));
  touch({"images/day1/c.jpg"});
  EXPECT_THAT(reading("labels/val", "images"), fails_with("day1: has no labels"));
  touch({"images/test2017/cam/d.jpg"});
  EXPECT_THAT(reading("labels", "images"), fails_with("may be another split"));
  touch({"labels/test2017/cam/d.txt"});
  EXPECT_EQ(read("labels", "images").samples.size(), 4);
}

TEST_F(Folders, AnyFileThatNamesAModelsClassesNamesASets) {
  touch({"set/images/val/a.jpg"});
  label("set/labels/val/a.txt", 0);
  touch({"set/images/val/wine_labels.jpg"});
  label("set/labels/val/wine_labels.txt", 0);
  folder_.write("set/val_labels.csv", "file,class\na.jpg,ant");
  folder_.write("set/labels.csv", "file,class\na.jpg,ant\nb.jpg,ant");
  const auto classes = [&] { return summary("set/labels/val", "set/images/val").at(0); };
  EXPECT_THAT(classes(), testing::EndsWith(": cat")) << "those list objects";
  for (const char* name : {"set/labels.txt", "set/custom.names", "set/labels/val/labels.txt",
                           "set/predefined_classes.txt"}) {
    folder_.write(name, "owl\nbee");
    EXPECT_THAT(classes(), testing::EndsWith(": owl")) << name;
    fs::remove(folder_ / name);
  }
  folder_.write("set/obj.data", "names = data/pets.txt");
  EXPECT_THAT(classes, fails_with("cannot find the file that it names"));
  folder_.write("set/data/pets.txt", "owl\nbee");
  EXPECT_THAT(classes(), testing::EndsWith(": owl"));
  folder_.write("set/data.yaml", "nc: 2\nval: images/val");
  EXPECT_THAT(summary("set/data.yaml"), testing::Each(testing::EndsWith(": owl")));
  folder_.write("set/labels.txt", "bee\nowl");
  EXPECT_THAT(classes, fails_with("list other classes"));
  folder_.write("set/labels.txt", "dog\ncat");
  EXPECT_THAT(classes(), testing::EndsWith(": dog")) << "the other has none of the model's";
  folder_.write("set/data.yaml", "names: [elk]");
  EXPECT_THAT(classes(), testing::EndsWith(": elk")) << "the others may be a model's";
}

TEST_F(Folders, TheNearestListOfClassesGivesTheirOrder) {
  touch({"set/images/val/a.jpg"});
  label("set/labels/val/a.txt", 0);
  const auto classes = [&] { return summary("set/labels/val", "set/images/val").at(0); };
  folder_.write("data.yaml", "val: other/images\nnames: [ant]");
  EXPECT_THAT(classes(), testing::EndsWith(": cat")) << "that is another set's";
  folder_.write("data.yaml", "val: set/images/val\nnames: [ant]");
  EXPECT_THAT(classes(), testing::EndsWith(": ant"));
  folder_.write("set/args.yaml", "epochs: [");
  folder_.write("set/pets.yaml", "nc: 1\nnames: [bee]");
  EXPECT_THAT(classes(), testing::EndsWith(": bee"));
  folder_.write("set/data.yaml", "names: {0: owl}");
  EXPECT_THAT(classes(), testing::EndsWith(": owl"));
  folder_.write("set/labels/val/classes.txt", "dog\n");
  EXPECT_THAT(reading("set/labels/val", "set/images/val"), fails_with("list other classes"));
}

TEST_F(Folders, NoFileOfTheDataSetIsReplaced) {
  label("labels/a.txt", 0);
  touch({"images/a.png"});
  const fs::path yaml = folder_.write("data.yaml", "val: images\nnames: [red]");
  const Detector detector(write_cell_detector(folder_));
  for (const char* name : {"data.yaml", "labels/a.txt", "images/a.png"}) {
    const EvalJob job{.annotations = yaml, .results = folder_ / name, .overwrite = true};
    EXPECT_THAT([&] { evaluate(detector, job); }, fails_with("is an input too"));
  }
}

using Yaml = DataSets;

TEST_F(Yaml, FindsValAsTrainersWriteIt) {
  touch({"set/valid/images/a.jpg", "set/train/images/b.jpg"});
  label("set/valid/labels/a.txt", 0);
  label("set/valid/labels/unlisted.txt", 0);
  folder_.write("set/val.txt", "./valid/images/a.jpg\r\n\r\n");
  folder_.write("set/moved.txt", "C:\\work\\valid\\images\\a.jpg");
  const auto check = [&](const std::string& lines, const char* file = "set/data.yaml") {
    folder_.write(file, "train: train/images\nnames: [owl]\n" + lines);
    EXPECT_THAT(summary(file), ElementsAre("set/valid/images/a.jpg: owl")) << lines;
  };
  check("val: val.txt");
  check("val: [moved.txt]");
  fs::remove(folder_ / "set/valid/labels/unlisted.txt");
  for (const char* lines :
       {"val: valid/images", "val: ../valid/images", "validation: valid",
        "path: .\nval: valid\\images\\", "path: ../datasets/gone\nval: valid/images",
        "val: /content/gone/valid/images", "path:\nval:\n- valid/images\n- val.txt"}) {
    check(lines);
  }
  check("path: ../set\nval: valid/images", "configs/pets.yml");
  check(fmt::format("path: {}\nval: valid/images", (folder_ / "set").string()), "configs/pets.yml");
  EXPECT_THAT(summary("set"), ElementsAre("set/valid/images/a.jpg: owl"));
  label("set/train/labels/b.txt", 0);
  EXPECT_THAT(summary("set/data.yaml", "set/train/images"),
              ElementsAre("set/train/images/b.jpg: owl"));
}

TEST_F(Yaml, AListIsCheckedAsAFolderIs) {
  touch({"images/a.jpg", "images/b.jpg", "images/unlisted.jpg", "more/c.jpg"});
  for (const char* name : {"labels/a.txt", "labels/unlisted.txt"}) label(name, 0);
  folder_.write("data.yaml", "nc: 2\nval: val.txt");
  folder_.write("val.txt", "images/a.jpg\nimages/b.jpg");
  EXPECT_THAT(summary("data.yaml"), ElementsAre("images/a.jpg: cat", "images/b.jpg:"));
  label("labels/b_jpg.txt", 1);
  EXPECT_THAT(reading("data.yaml"), fails_with("b_jpg.txt: fits no picture"));
  folder_.write("val.txt", "images/a.jpg\nmore/c.jpg");
  EXPECT_THAT(reading("data.yaml"), fails_with("more: holds no text labels"));
}

TEST_F(Yaml, ImagesOfOneNameInTwoFoldersKeepTheirOwnLabelsAndIds) {
  touch({"images/x/a.jpg", "images/y/a.jpg"});
  label("labels/x/a.txt", 0);
  label("labels/y/a.txt", 1);
  folder_.write("data.yaml", "val: [images/x, images/y]\nnc: 2");
  EXPECT_THAT(summary("data.yaml"), ElementsAre("images/x/a.jpg: cat", "images/y/a.jpg: dog"));
  const DataSet data = read("data.yaml");
  EXPECT_NE(data.samples[0].id, data.samples[1].id);
  EXPECT_EQ(data.files.size(), 3);
}

TEST_F(Yaml, SaysWhatIsMissing) {
  touch({"images/a.jpg"});
  label("labels/a.txt", 1);
  folder_.write("list.txt", "images/a.jpg\nimages/b.jpg");
  for (const auto& [text, message] : {std::pair("names: [a]\ntest: images", "has no 'val'"),
                                      {"names: [a]\nval: valid/images", "cannot find 'val'"},
                                      {"names: [a]\nval: list.txt", "line 2: there is no image"},
                                      {"names: [a]\nval: images", "there is no class 1"},
                                      {"names: {1: a}\nval: images", "no name for class 0"},
                                      {"val: images", "no 'names'"}}) {
    folder_.write("data.yaml", text);
    EXPECT_THAT(reading("data.yaml"), fails_with(message));
  }
}

class Rows : public DataSets {
 protected:
  /// Each object's box in hundredths, and the count of its corners or labelled keypoints.
  std::vector<std::string> objects(const std::string& rows) const {
    touch({"images/a.jpg"});
    folder_.write("labels/a.txt", rows);
    std::vector<std::string> lines;
    for (const Object& o : objects_in(read("labels", "images").samples.at(0), {100, 100})) {
      lines.push_back(
          fmt::format("{:.0f} {:.0f} {:.0f} {:.0f}", o.box.x, o.box.y, o.box.width, o.box.height));
      if (!o.polygons.empty()) lines.back() += fmt::format(" corners {}", o.polygons[0].size());
      if (!o.landmarks.empty())
        lines.back() += fmt::format(
            " points {}", std::ranges::count(o.landmarks, true, &Object::Landmark::labelled));
    }
    return lines;
  }
};

TEST_F(Rows, NumbersMayBeWrittenAndSeparatedInAnyWay) {
  for (const char* row : {"1 0.5 0.5 0.2 0.4", "1.0\t.5\t.5\t.2\t.4", "1,0.5,0.5,0.2,0.4",
                          "1, 0.5, 0.5, 0.2, 0.4 # a dog", "1 0,5 0,5 0,2 0,4", "1;0,5;0,5;0,2;0,4",
                          "1.000e+00 5e-01 5e-01 2e-01 4e-01"}) {
    EXPECT_THAT(objects(row), ElementsAre("40 30 20 40")) << row;
  }
}

TEST_F(Rows, FormsMayBeMixed) {
  EXPECT_THAT(objects("0 .5 .5 .2 .4\n0 .1 .1 .3 .1 .2 .4\n1 .3 .2 .4 .3 .3 .4 .2 .3\n0 .5 .5 .2 "
                      ".4 .5 .5 2 0 0 0\n1 .5 .5 .2 .4 .5 .5 1"),
              ElementsAre("40 30 20 40", "10 10 20 30 corners 3", "20 20 20 20 corners 4",
                          "40 30 20 40 points 1", "40 30 20 40 points 1"));
}

TEST_F(Rows, APolygonOnThePicturesEdgeHasNoVisibilities) {
  EXPECT_THAT(objects("0 .9 .5 .9 .2 .5 .1 0 .5 .5 1"), ElementsAre("0 10 90 90 corners 5"));
}

TEST_F(Rows, KeypointsAreToldByTheSetTheModelOrTheirShape) {
  const std::string outline = "0 .3 .3 .5 .3 .5 .45 .3 .45";
  EXPECT_THAT(objects(outline), ElementsAre("30 30 20 15 corners 4"));
  EXPECT_THAT(objects("0 .5 .5 .2 .4 .45 .35 .55 .6 .45 .6 .55 .35 0 0"),
              ElementsAre("40 30 20 40 points 4"));
  context_.keypoints = 2;
  EXPECT_THAT(objects(outline), ElementsAre("5 15 50 30 points 2"));
  context_.keypoints = 0;
  folder_.write("data.yaml", "names: [a]\nkpt_shape: [2, 2]\nkpt_oks_sigmas: [0.1, 0.2]");
  EXPECT_THAT(objects(outline), ElementsAre("5 15 50 30 points 2"));
  EXPECT_EQ(read("labels", "images").samples[0].objects[0].landmarks[1].sigma, 0.2);
  EXPECT_THAT([&] { objects("0 .5 .5 .2 .4 .45 .35 .55 .6 .45 .6 .55 .35"); },
              fails_with("kpt_shape"));
}

TEST_F(Rows, PredictionsAreNoGroundTruth) {
  for (const char* row :
       {"0 .5 .5 .2 .4 .9", "0 .5 .5 .2 .4 .9 1", "0 .3 .2 .4 .3 .3 .4 .2 .3 .9",
        "0 .3 .2 .4 .3 .3 .4 .2 .3 .9 7", "0 .1 .1 .3 .1 .2 .4 .9",
        "0 .5 .5 .2 .4 .45 .35 .98 .55 .6 .97 .45 .6 .99 .9", "1 1 9 1 9 5 1 5 cat 0.9"}) {
    EXPECT_THAT([&] { objects(row); },
                AllOf(fails_with("a.txt: line 1"), fails_with("not ground truth")))
        << row;
  }
}

TEST_F(Rows, DotasNamesMayBeNumbers) {
  context_.class_names = {"3", "7"};
  EXPECT_THAT(objects("1 1 9 1 9 5 1 5 7 0"), ElementsAre("1 1 8 4 corners 4"));
  EXPECT_THAT(summary("labels", "images"), ElementsAre("images/a.jpg: 7"));
}

}  // namespace
}  // namespace besra::test
