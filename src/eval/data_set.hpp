#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/file.hpp"
#include "eval/region.hpp"

namespace besra {

struct Rectangle {
  double x = 0, y = 0, width = 0, height = 0;
};

/// One labelled object, in pixels.
struct Object {
  struct Landmark {
    Point point;
    bool labelled = false;
  };

  int category = 0;  ///< An index into the data set's categories.
  Rectangle box;
  double area = 0;  ///< Decides whether it is small, medium or large.
  /// Missing it is no fault, and finding it earns nothing: a crowd, or what DOTA calls difficult.
  bool ignored = false;
  bool crowd = false;  ///< Any number of detections may lie within it.
  /// Its outline. One polygon with four corners is also a rotated box.
  std::vector<Polygon> polygons;
  std::optional<Region> region;  ///< In place of polygons.
  std::vector<Landmark> landmarks;
};

struct Category {
  std::int64_t id = 0;
  std::string name;
};

/// COCO's are numbers; other sets use names.
using ImageId = std::variant<std::int64_t, std::string>;

struct Sample {
  ImageId id;
  fs::path image;
  std::optional<Size> size;  ///< As the annotations state it.
  bool relative = false;     ///< Coordinates are fractions of the image's size.
  std::vector<Object> objects;
};

struct DataSet {
  std::vector<Category> categories;  ///< By rising id.
  std::vector<Sample> samples;       ///< By rising id.
};

/// What the model is, as far as reading labels depends on it.
struct LabelContext {
  std::vector<std::string> class_names;  ///< For labels that have only numbers.
  int keypoints = 0;                     ///< A YOLO line does not say whether it holds any.
};

/// Reads COCO's JSON, or YOLO's or DOTA's text labels: a folder of them, or one image's file.
DataSet read_data_set(const fs::path& annotations, const fs::path& images,
                      const LabelContext& context);
DataSet read_coco(std::string_view text, const fs::path& images);
DataSet read_text_labels(const fs::path& annotations, const fs::path& images,
                         const LabelContext& context);

/// The sample's objects in pixels of its decoded image.
std::vector<Object> objects_in(const Sample& sample, Size size);

/// For each class of the model, the index of its category, or -1 if the data set has none.
std::vector<int> match_categories(const std::vector<std::string>& class_names, const DataSet& data);

/// For each category, whether an object has it.
std::vector<bool> used_categories(const DataSet& data);

/// Throws unless `value` is a number that an annotation can hold.
double checked_coordinate(double value);
Polygon corners_of(const RotatedBox& box);
Rectangle bounds_of(const Polygon& polygon);
double area_of(const Polygon& polygon);

/// A name as it is compared: lower-case, without spaces and punctuation.
std::string comparable(std::string_view name);

}  // namespace besra
