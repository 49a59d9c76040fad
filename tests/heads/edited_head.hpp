#pragma once

#include <random>

#include "tiny_yolo.hpp"

namespace besra::test {

/// A small detector to which a user has added ordinary operations, chosen by a seed.
class EditedHead {
 public:
  enum Family { kYolov5, kYolov6, kYolov8, kYolox, kRawYolox, kYoloNas, kDetr, kFamilies };

  EditedHead(Family family, unsigned seed);

  Model model;
  /// The same network, whose outputs are what the model's mean: corners [K, 4] in pixels, scores
  /// [K] and class ids [K].
  Network meaning;
  std::string description;
  bool suppresses = false;
  /// Whether it is right to refuse it: its boxes are in no known frame or order.
  bool is_obscure = false;

 private:
  using Value = TinyYolo::Value;

  int choose(int count) { return static_cast<int>(random_() % count); }
  Value floats(const Shape& shape, const std::function<float(int64_t)>& at);
  Value corners();
  Value scores();
  void edit_backbone();
  void start();
  void edit_scores();
  void edit_boxes();
  void edit_rows();
  std::vector<Value> as_table();
  std::vector<Value> as_list();

  Family family_;
  std::mt19937 random_;
  TinyYolo y_;
  // Each is [1, rows, some]. The boxes are centres and sizes in pixels.
  Value boxes_;
  Value raw_boxes_;
  Value objectness_;
  Value classes_;
  int64_t rows_ = 120;
  int64_t class_count_ = TinyYolo::kClasses;
  std::vector<Value> by_products_;
  std::vector<Value> meant_;
};

}  // namespace besra::test
