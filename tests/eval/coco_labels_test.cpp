#include "eval/categories.hpp"
#include "eval/sets.hpp"

namespace besra::test {
namespace {

using testing::ElementsAre;

class Coco : public DataSets {
 protected:
  Coco() { touch({"images/a.jpg", "images/cam2/b.jpg"}); }

  void write(std::string_view images, std::string_view annotations,
             std::string_view categories = R"({"id": 1, "name": "cat"})") const {
    folder_.write("c.json",
                  fmt::format(R"({{"images": [{}], "annotations": [{}], "categories": [{}]}})",
                              images, annotations, categories));
  }

  /// The only object, which has these members.
  Object object(std::string_view members) const {
    write(R"({"id": 1, "file_name": "a.jpg"})",
          fmt::format(R"({{"image_id": 1, "category_id": 1, {}}})", members));
    return read("c.json", "images").samples.at(0).objects.at(0);
  }
};

TEST_F(Coco, IdsMayBeText) {
  write(
      R"({"id": "x", "file_name": "a.jpg"}, {"id": 2, "file_name": "cam2/b.jpg"})",
      R"({"image_id": "x", "category_id": 10, "bbox": [0, 0, 1, 1]}, {"image_id": "2", "category_id": "9", "bbox": [0, 0, 1, 1]})",
      R"({"id": "10", "name": "cat"}, {"id": "9", "name": 7}, {"id": "9", "name": 7})");
  EXPECT_THAT(summary("c.json", "images"),
              ElementsAre("images/cam2/b.jpg: 7", "images/a.jpg: cat"));
  EXPECT_EQ(read("c.json", "images").categories[0].id, Id("9"));
}

TEST_F(Coco, AFileNameMayHaveMoreOrFewerFoldersButNoOthers) {
  for (const char* name :
       {"cam2/b.jpg", R"(cam2\\b.jpg)", R"(D:\\set\\Cam2\\B.JPG)", "b.jpg", "/gone/cam2/b.jpg"}) {
    write(fmt::format(R"({{"id": 1, "file_name": "{}"}})", name), "");
    EXPECT_THAT(summary("c.json", "images"), ElementsAre("images/cam2/b.jpg:")) << name;
  }
  touch({"images/cam3/b.jpg"});
  for (const auto& [images, message] :
       {std::pair(R"({"id": 1, "file_name": "cam1/b.jpg"})", "there is no image cam1/b.jpg"),
        {R"({"id": 1, "file_name": "b.jpg"})", "b.jpg could be"},
        {R"({"id": 1, "file_name": "x/a.jpg"}, {"id": 2, "file_name": "y/a.jpg"})",
         "both x/a.jpg and y/a.jpg"},
        {R"({"id": 1, "file_name": "a.jpg"}, {"id": 1, "file_name": "cam2/b.jpg"})",
         "another image has its id"}}) {
    write(images, "");
    EXPECT_THAT(reading("c.json", "images"), fails_with(message));
  }
}

TEST_F(Coco, TakesWhatPycocotoolsTakes) {
  EXPECT_EQ(
      object(R"("bbox": ["1", "2", "3.5", "4"], "area": NaN, "note": "NaN \" NaN", "x": -Infinity)")
          .area,
      14);
  EXPECT_TRUE(object(R"("bbox": [1, 2, 3, 4], "iscrowd": 1.0, "segmentation": [[]])").crowd);
  EXPECT_EQ(object(R"("bbox": [1, 2, -3, 4], "keypoints": [1])").box.width, -3);
  EXPECT_EQ(object(R"("bbox": [], "segmentation": [1, 1, 5, 1, 5, 3])").box.width, 4);
  const Object masked = object(
      R"("segmentation": [{"size": [4, 8], "counts": [5, 2, 25]}, {"size": [4, 8], "counts": [13, 1, 18]}])");
  EXPECT_THAT((std::array{masked.box.x, masked.box.y, masked.box.width, masked.box.height}),
              ElementsAre(1, 1, 3, 2));
  context_.outlines = false;
  EXPECT_EQ(object(R"("bbox": [1, 2, 3, 4], "segmentation": {"counts": "?"})").area, 12);

  write(
      R"({"id": 1, "file_name": "a.jpg", "width": 0, "height": "0"}, {"id": 1, "file_name": "a.jpg"})",
      R"({"image_id": 5, "category_id": 5, "bbox": [0, 0, 1, 1]})");
  EXPECT_THAT(summary("c.json", "images"), ElementsAre("images/a.jpg:"));
}

TEST_F(Coco, WrongIdsAndUnitsAreDamage) {
  const auto box = [](std::string_view image, int category) {
    return fmt::format(R"({{"image_id": {}, "category_id": {}, "bbox": [1, 2, 3, 4]}})", image,
                       category);
  };
  for (const auto& [annotations, message] :
       {std::pair(box("1", 0), "annotations[0]: no category has the id 0"),
        {box("1", 1) + ',' + box(R"("a.jpg")", 1), "no image has the id a.jpg"},
        {box("11", 1) + ',' + box("12", 1), "2 images have no annotations"}}) {
    write(R"({"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "cam2/b.jpg"})", annotations);
    EXPECT_THAT(reading("c.json", "images"), fails_with(message));
  }
  EXPECT_THAT([&] { object(R"("bbox": [0.1, 0.2, 0.3, 0.4])"); }, fails_with("in pixels"));
}

TEST_F(Coco, PredictionsAreNoGroundTruth) {
  EXPECT_EQ(object(R"("bbox": [1, 2, 3, 4], "score": 1.0, "confidence": "high")").area, 12);
  EXPECT_EQ(object(R"("bbox": [1, 2, 3, 4, 0.9])").polygons.size(), 1);
  context_.outlines = false;
  for (const char* rest : {R"(], "score": 0.9)", R"(], "score": "0.9")", R"(], "Confidence": 87)",
                           R"(], "attributes": {"conf": 0.9})", ", 0.9]"}) {
    EXPECT_THAT([&] { object(std::string(R"("bbox": [1, 2, 3, 4)") + rest); },
                fails_with("not ground truth"))
        << rest;
  }
  folder_.write("c.json",
                R"([{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 1}])");
  EXPECT_THAT(reading("c.json", "images"), fails_with("not ground truth"));
}

std::vector<int> match(const std::vector<std::string>& classes,
                       const std::vector<Category>& categories, bool has_background = false) {
  DataSet data{categories, {Sample{}}};
  for (int i = 0; i < std::ssize(categories); ++i) {
    if (!categories[i].is_parent) data.samples[0].objects.push_back({i});
  }
  return match_categories(classes, {static_cast<int>(classes.size()), has_background}, data);
}

TEST(Categories, GoByNameWhereBothSidesHaveNames) {
  EXPECT_THAT(match({"Hot_Dog", "sofa", "owl"}, {{1, "couch"}, {2, "hot dog"}}),
              ElementsAre(1, 0, -1));
  EXPECT_THAT(match({"a", "A", "b"}, {{1, "A"}, {2, "B"}, {3, "a"}}), ElementsAre(2, 0, 1));
  EXPECT_THAT(match({"\u00C9t\u00E9", "x"}, {{1, "x"}, {2, "e\u0301te\u0301"}}), ElementsAre(1, 0));
  EXPECT_THAT(match({"2", "1"}, {{1, "1"}, {2, "2"}}), ElementsAre(1, 0));
  EXPECT_THAT([] { match({"cat", "dog"}, {{1, "Hund"}, {2, "Katze"}}); }, fails_with("--labels"));
}

TEST(Categories, GoByOrderWhereASideHasNoNames) {
  const std::vector<std::string> bare = {"0", "1"};
  EXPECT_THAT(match(bare, {{3, "cat"}, {7, "dog"}}), ElementsAre(0, 1));
  EXPECT_THAT(match(bare, {{"c", "cat"}, {"d", "dog"}}), ElementsAre(0, 1));
  EXPECT_THAT(match(bare, {{3, "1"}, {7, "2"}}), ElementsAre(0, 1));
  EXPECT_THAT(match({"cat", "dog"}, {{1, "1"}, {2, "2"}}), ElementsAre(0, 1));
  EXPECT_THAT(match({"class_0", "class_1"}, {{1, "class_1"}, {2, "class_2"}}), ElementsAre(0, 1));
  EXPECT_THAT(match(bare, {{0, "pets", true}, {1, "cat"}, {2, "dog"}}), ElementsAre(1, 2));
  EXPECT_THAT(match(bare, {{1, "face"}}, true), ElementsAre(-1, 0));
  EXPECT_THAT(match({"0", "1", "2", "3"}, {{1, "cat"}, {3, "dog"}}), ElementsAre(-1, 0, -1, 1));
}

TEST(Categories, NumbersFromZeroAreClassIds) {
  EXPECT_THAT(match({"0", "1", "2"}, {{1, "2"}, {2, "0"}}), ElementsAre(1, -1, 0));
}

TEST(Categories, AreNeverMatchedByAGuess) {
  const std::vector<std::string> bare = {"0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10"};
  EXPECT_THAT([&] { match(bare, {{1, "person"}, {3, "car"}}); }, fails_with("--labels"));
  EXPECT_THAT([&] { match(bare, {{1, "1"}, {2, "2"}}); }, fails_with("--labels"));
  EXPECT_THAT([&] { match(bare, {{0, "0"}, {1, "10"}, {2, "2"}}); },
              fails_with("could go by either"));
}

}  // namespace
}  // namespace besra::test
