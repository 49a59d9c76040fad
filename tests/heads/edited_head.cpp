#include "edited_head.hpp"

#include "support/tensors.hpp"

namespace besra::test {

using Value = TinyYolo::Value;
using Ints = TinyYolo::Ints;

EditedHead::EditedHead(Family family, unsigned seed)
    : family_(family), random_(seed * kFamilies + family) {
  edit_backbone();
  start();
  for (int edits = 1 + choose(3); edits > 0; --edits) {
    const int kind = choose(family == kRawYolox ? 3 : 6);
    kind < 3 ? edit_scores() : kind < 5 ? edit_boxes() : edit_rows();
  }
  std::vector<Value> outputs = family != kRawYolox && choose(3) == 0 ? as_list() : as_table();
  outputs.insert(outputs.end(), by_products_.begin(), by_products_.end());
  const std::ptrdiff_t count = std::ssize(outputs);
  outputs.insert(outputs.end(), meant_.begin(), meant_.end());
  model = y_.finish(outputs);
  meaning = model.network;
  meaning.outputs.erase(meaning.outputs.begin(), meaning.outputs.begin() + count);
  model.network.outputs.resize(count);
}

Value EditedHead::floats(const Shape& shape, const std::function<float(int64_t)>& at) {
  const Tensor tensor(DType::kF32, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.values<float>()[i] = at(i);
  return y_.net.weight(tensor);
}

Value EditedHead::corners() {
  const Value center = y_.slice(boxes_, 2, 0, 2);
  const Value half = y_.times(y_.slice(boxes_, 2, 2, 4), 0.5F);
  return y_.concat({y_.add("Sub", {center, half}), y_.add("Add", {center, half})}, 2);
}

Value EditedHead::scores() {
  return objectness_.empty() ? classes_ : y_.add("Mul", {classes_, objectness_});
}

void EditedHead::edit_backbone() {
  y_.change_features([&](const Value& x) {
    const Value pooled = y_.add("GlobalAveragePool", {x});
    switch (choose(6)) {
      case 0:
        description += "a router, ";
        return y_.add(
            "Mul",
            {x, y_.plus(y_.times(y_.add("ReduceMean", {y_.add("TopK", {pooled, y_.net.ints({2})},
                                                              {{"axis", int64_t{1}}})}),
                                 0.1F),
                        0.9F)});
      case 1:
        description += "squeeze-excite, ";
        return y_.add("Mul", {x, y_.add("HardSigmoid", {y_.plus(pooled, 1.5F)})});
      case 2:
        description += "an output of features, ";
        by_products_.push_back(y_.add("Flatten", {pooled}));
        return x;
      case 3:
        description += "an NMS of something else, ";
        by_products_.push_back(
            y_.add("NonMaxSuppression",
                   {floats({1, 3, 4}, [](int64_t i) { return static_cast<float>(i); }),
                    y_.reshape(pooled, {1, 1, 3}), y_.net.ints({2}), y_.net.scalar(0.1F)}));
        return x;
      default:
        return x;
    }
  });
}

void EditedHead::start() {
  if (family_ == kDetr) {
    rows_ = 24;
    const Value cells = y_.transpose(y_.reshape(y_.branch(16, 70), {1, 70, -1}));
    const auto linear = [&](int64_t outputs, float gain) {
      return y_.add("MatMul", {cells, y_.net.weight(random_tensor({70, outputs}, 1, -gain, gain))});
    };
    boxes_ = y_.add(
        "Mul", {y_.sigmoid(linear(4, 0.3F)), y_.net.weight(make_vector<float>({96, 64, 96, 64}))});
    classes_ = y_.slice(y_.add("Softmax", {linear(class_count_ + 1, 0.6F)}), 2, 0, class_count_);
    return;
  }
  const bool has_priors = family_ == kYolov5 || family_ == kYolox || family_ == kRawYolox;
  if (!has_priors) {
    boxes_ = y_.transpose(y_.distance_boxes(family_ == kYolov8 ? 16 : family_ == kYolov6 ? 1 : 17));
    classes_ = y_.sigmoid(y_.transpose(y_.joined(TinyYolo::kClasses, -5)));
    if (family_ == kYolov6) objectness_ = floats({1, rows_, 1}, [](int64_t) { return 1.0F; });
    return;
  }
  const Value table = family_ == kYolov5 ? y_.yolov5() : y_.yolox(true);
  if (family_ == kYolov5) rows_ *= 3;
  if (family_ == kRawYolox) raw_boxes_ = y_.transpose(y_.joined(4));
  boxes_ = y_.slice(table, 2, 0, 4);
  objectness_ = y_.slice(table, 2, 4, 5);
  classes_ = y_.slice(table, 2, 5, 99);
}

void EditedHead::edit_scores() {
  const auto is_above = [&](const Value& x, float limit) {
    return y_.add("Greater", {x, y_.net.scalar(limit)});
  };
  const auto weighted = [&](const Shape& shape, const std::function<float(int64_t)>& weight) {
    return y_.add("Mul", {classes_, floats(shape, weight)});
  };
  const int64_t one = choose(static_cast<int>(class_count_));
  const int64_t row = choose(static_cast<int>(rows_));
  switch (const int edit = choose(11); description += fmt::format("scores {}, ", edit), edit) {
    case 0:  // Merges two classes into one more.
      classes_ = y_.concat({classes_, y_.times(y_.largest(y_.slice(classes_, 2, 0, 2)), 1.01F)}, 2);
      ++class_count_;
      break;
    case 1:  // Keeps two, the other way round.
      classes_ = y_.gather(classes_, 2, y_.net.ints({class_count_ - 1, 0}));
      class_count_ = 2;
      break;
    case 2:
      classes_ = weighted({class_count_}, [&](int64_t i) { return i == one ? 0.0F : 1.0F; });
      break;
    case 3:
      classes_ = weighted({class_count_}, [&](int64_t i) { return i == one ? 0.8F : 1.0F; });
      break;
    case 4:
      classes_ = y_.add("Where", {is_above(classes_, 0.6F), classes_, y_.net.scalar(0)});
      break;
    case 5: {
      Value& masked = objectness_.empty() || family_ == kYolov6 ? classes_ : objectness_;
      masked = y_.add("Mul", {masked, y_.as_floats(is_above(y_.slice(boxes_, 2, 1, 2), 30))});
      break;
    }
    case 6:  // Clears a few rows.
      classes_ =
          weighted({rows_, 1}, [&](int64_t i) { return i >= row && i < row + 7 ? 0.0F : 1.0F; });
      break;
    case 7:  // Clears one class of one row.
      classes_ = weighted({rows_, class_count_},
                          [&](int64_t i) { return i == row * class_count_ + one ? 0.0F : 1.0F; });
      break;
    case 8:
      classes_ = y_.add("Pow", {classes_, y_.net.scalar(1.5F)});
      break;
    case 9:
      classes_ = y_.add("Sqrt", {classes_});
      break;
    default:
      if (family_ == kRawYolox) break;
      classes_ = scores();
      objectness_.clear();
  }
}

void EditedHead::edit_boxes() {
  const auto four = [&](float a, float b, float c, float d) {
    return y_.net.weight(make_vector<float>({a, b, c, d}));
  };
  switch (const int edit = choose(6); description += fmt::format("boxes {}, ", edit), edit) {
    case 0:
      boxes_ = y_.add("Add", {boxes_, four(3, -2, 0, 0)});
      break;
    case 1:
      boxes_ = y_.add("Mul", {boxes_, four(1, 1, 1.2F, 0.9F)});
      break;
    case 2:
      boxes_ = y_.add("Add", {boxes_, four(0, 0, 4, 4)});
      break;
    case 3:
      boxes_ = y_.add("Min", {boxes_, four(90, 60, 20, 20)});
      break;
    case 4:
      boxes_ = y_.add("Clip", {boxes_, y_.net.scalar(10), y_.net.scalar(1000)});
      break;
    default:  // Moves one box.
      boxes_ = y_.add(
          "Add", {boxes_, floats({rows_, 4}, [&, row = choose(static_cast<int>(rows_))](int64_t i) {
                    return i == 4 * row ? 1.0F : 0.0F;
                  })});
  }
}

void EditedHead::edit_rows() {
  const int edit = choose(2);
  description += edit == 0 ? "reversed, " : "shortened, ";
  Ints places;
  for (int64_t i = edit == 0 ? 0 : 5; i < rows_; ++i)
    places.push_back(edit == 0 ? rows_ - 1 - i : i);
  rows_ = std::ssize(places);
  for (Value* part : {&boxes_, &objectness_, &classes_}) {
    if (!part->empty()) *part = y_.gather(*part, 1, y_.net.ints(places));
  }
}

std::vector<Value> EditedHead::as_table() {
  meant_ = {corners(), y_.largest(scores()), y_.add("ArgMax", {scores()}, {{"axis", int64_t{2}}})};
  const auto reordered = [&](const Value& boxes, const Ints& order) {
    return y_.gather(boxes, 2, y_.net.ints(order));
  };
  const int spelling = family_ == kRawYolox ? -1 : choose(10);
  description += fmt::format("spelling {}", spelling);
  is_obscure = spelling == 4 || spelling == 5;
  Value boxes = family_ == kRawYolox ? raw_boxes_ : boxes_;
  if (spelling == 0) boxes = corners();
  if (spelling == 1) boxes = reordered(corners(), {1, 0, 3, 2});
  if (spelling == 2)
    boxes = y_.concat({y_.slice(corners(), 2, 0, 2), y_.slice(boxes_, 2, 2, 4)}, 2);
  if (spelling == 3)
    boxes = y_.add("Div", {boxes_, y_.net.weight(make_vector<float>({96, 64, 96, 64}))});
  if (spelling == 4) boxes = y_.times(boxes_, 1.5F);
  if (spelling == 5)
    boxes = reordered(boxes_, choose(2) == 0 ? Ints{0, 1, 3, 2} : Ints{0, 2, 1, 3});

  std::vector parts{boxes, objectness_, classes_};
  std::erase(parts, "");
  if (family_ == kYoloNas || (spelling == 6 && family_ != kYolov6)) return parts;
  if (spelling == 7 && family_ != kYolov6) std::ranges::rotate(parts, parts.begin() + 1);
  const Value table = y_.concat(parts, 2);
  return {choose(2) == 0 ? table : y_.transpose(table)};
}

std::vector<Value> EditedHead::as_list() {
  suppresses = choose(3) > 0;
  const int64_t limit = choose(2) == 0 ? 4 : 100;
  Value list =
      suppresses
          ? y_.suppressed(corners(), scores(),
                          {y_.net.ints({limit}), y_.net.scalar(0.5F), y_.net.scalar(0.2F)}, false)
          : y_.reshape(y_.best_pairs(corners(), scores(), class_count_, 12), {-1, 6});
  const auto column = [&](int64_t at) { return y_.slice(list, 1, at, at + 1); };
  const auto keep_where = [&](const Value& x, float limit_of_x) {
    return y_.add("Compress",
                  {list, y_.reshape(y_.add("Greater", {x, y_.net.scalar(limit_of_x)}), {-1})},
                  {{"axis", int64_t{0}}});
  };
  const auto six = [&](const std::vector<float>& numbers) {
    return y_.net.weight(make_vector(numbers));
  };
  const int edit = choose(9);
  description += fmt::format("{} and then {}", suppresses ? "NMS" : "top-k", edit);
  if (edit == 0) list = keep_where(column(4), 0.55F);
  if (edit == 1) list = keep_where(column(5), 0.5F);
  if (edit == 2) list = keep_where(column(1), 20);
  if (edit == 3) list = y_.add("Add", {list, six({-2, -2, 2, 2, 0, 0})});
  if (edit == 4) list = y_.add("Mul", {list, six({1, 1, 1, 1, 0.9F, 1})});
  if (edit == 5) list = y_.add("Add", {list, six({0, 0, 0, 0, 0, 1})});
  if (edit == 6) list = y_.slice(list, 0, 0, 5);
  meant_ = {y_.slice(list, 1, 0, 4), column(4), column(5)};
  return choose(2) == 0 ? std::vector{list} : std::vector{column(5), meant_[0], column(4)};
}

}  // namespace besra::test
