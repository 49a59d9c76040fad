#pragma once

// What the numbers of a YOLO row mean. A row does not say, so all rows of one length are judged
// together.

#include <map>

#include "eval/data_set.hpp"
#include "eval/data_yaml.hpp"
#include "eval/label_rows.hpp"

namespace besra {

class YoloRows {
 public:
  /// `stated` is the data set's kpt_shape, and `keypoints` the count that the model gives.
  YoloRows(std::span<const LabelRow* const> rows, std::optional<KeypointShape> stated,
           int keypoints);

  /// All of the object but its category. Throws for a prediction, or a row of no known form.
  Object read(const LabelRow& row) const;

  enum class Form { kBox, kPolygon, kPoints, kVisiblePoints, kPrediction, kUnclear };

 private:
  std::map<std::size_t, Form> forms_;  ///< By the count of numbers after the class.
};

Object polygon_object(std::span<const double> coordinates);

}  // namespace besra
