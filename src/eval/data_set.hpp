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
    double sigma = 0;  ///< How far people's labels of it scatter; 0 if the data set does not say.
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

/// COCO's own are numbers; other sets use names.
using Id = std::variant<std::int64_t, std::string>;
using ImageId = Id;

struct Category {
  Id id;
  std::string name;
  bool is_parent = false;  ///< It stands above all the others, as the first of Roboflow's does.
};

struct Sample {
  ImageId id;
  fs::path image;
  std::optional<Size> size;  ///< As the annotations state it.
  bool relative = false;     ///< Coordinates are fractions of the image's size.
  std::vector<Object> objects;
};

struct DataSet {
  std::vector<Category> categories;  ///< By rising id, where ids are numbers.
  std::vector<Sample> samples;
  /// The labels have numbers and nothing names them, so each category is the model's class.
  bool has_model_classes = false;
  std::vector<fs::path> files;  ///< All that were read. The images are not among them.
};

/// What the model is, as far as reading labels depends on it.
struct LabelContext {
  std::vector<std::string> class_names;  ///< For labels that have only numbers.
  int keypoints = 0;                     ///< A YOLO line does not say whether it holds any.
  bool outlines = true;  ///< Masks or rotated boxes. Without them, COCO's outlines are not read.
};

/// Reads COCO's JSON, a data.yaml, or YOLO's or DOTA's text labels: a folder of them, or one
/// image's file. Only a data.yaml needs no folder of `images`.
DataSet read_data_set(const fs::path& annotations, const fs::path& images,
                      const LabelContext& context);
DataSet read_coco(std::string_view text, const fs::path& images, const LabelContext& context);

/// The sample's objects in pixels of its decoded image.
std::vector<Object> objects_in(const Sample& sample, Size size);

/// The id as a number, if it is one or spells one.
std::optional<std::int64_t> number_of(const Id& id);
std::string text_of(const Id& id);

/// Throws unless `value` is a number that an annotation can hold.
double checked_coordinate(double value);
Polygon corners_of(const RotatedBox& box);
Rectangle bounds_of(const Polygon& polygon);
double area_of(const Polygon& polygon);

}  // namespace besra
