#include "tiny_yolo.hpp"
#include <numeric>

#include "support/tensors.hpp"

namespace besra::test {

using Value = TinyYolo::Value;

TinyYolo::TinyYolo(Size size, int batch)
    : size_(size),
      batch_(batch),
      image_(net.input({"images", DType::kF32, {batch, 3, size.height, size.width}})) {}

Value TinyYolo::transpose(const Value& x, Ints order) {
  return add("Transpose", {x}, {{"perm", std::move(order)}});
}

Value TinyYolo::slice(const Value& x, int64_t axis, int64_t first, int64_t end) {
  return add("Slice", {x, net.ints({first}), net.ints({end}), net.ints({axis})});
}

Value TinyYolo::concat(std::vector<Value> parts, int64_t axis) {
  return add("Concat", std::move(parts), {{"axis", axis}});
}

void TinyYolo::deepen() {
  constexpr int kChannels = 12;
  for (const float gain : {1.0F, 0.25F}) {
    const Tensor weights(DType::kF32, {kChannels, image_channels_, 1, 1});
    for (int i = 0; i < kChannels; ++i) {
      weights.values<float>()[i * image_channels_ + i % image_channels_] = gain;
    }
    image_ = add("Relu", {add("Conv", {image_, net.weight(weights)})});
    image_channels_ = kChannels;
  }
}

Value TinyYolo::branch(int stride, int channels, float bias) {
  const Ints window{stride, stride};
  const Value means =
      add("AveragePool", {image_},
          {{"kernel_shape", window}, {"strides", window}, {"ceil_mode", int64_t{1}}});
  const Tensor weights = random_tensor({channels, image_channels_, 1, 1}, stride + channels, -1,
                                       1 - std::min(bias, 0.0F));
  return add("Conv",
             {means, net.weight(weights), net.weight(make_vector(std::vector(channels, bias)))});
}

Value TinyYolo::joined(int channels, float bias) {
  std::vector<Value> levels;
  levels.reserve(kStrides.size());
  for (const int stride : kStrides) {
    levels.push_back(reshape(branch(stride, channels, bias), {batch_, channels, -1}));
  }
  return concat(levels, 2);
}

Value TinyYolo::cells(float shift, int stride) {
  std::vector<float> values;
  for (const bool vertical : {false, true}) {
    for (const int level : kStrides) {
      if (stride != 0 && level != stride) continue;
      const int64_t columns = ceil_div(size_.width, level);
      for (int64_t cell = 0; cell < columns * ceil_div(size_.height, level); ++cell) {
        const int64_t position = vertical ? cell / columns : cell % columns;
        values.push_back(static_cast<float>(position) + shift);
      }
    }
  }
  return net.weight(make_tensor({1, 2, std::ssize(values) / 2}, values));
}

Value TinyYolo::strides() {
  std::vector<float> values;
  for (const int stride : kStrides) {
    values.insert(values.end(), ceil_div(size_.width, stride) * ceil_div(size_.height, stride),
                  static_cast<float>(stride));
  }
  return net.weight(make_tensor({1, 1, std::ssize(values)}, values));
}

Value TinyYolo::anchored_logits(int stride) {
  const Value split = reshape(branch(stride, 3 * (5 + kClasses), -2),
                              {batch_, 3, 5 + kClasses, ceil_div(size_.height, stride), -1});
  return transpose(split, {0, 1, 3, 4, 2});
}

Value TinyYolo::yolov5() {
  std::vector<Value> levels;
  for (const int stride : kStrides) {
    const Value all = reshape(sigmoid(anchored_logits(stride)), {batch_, 3, -1, 5 + kClasses});
    const Value in_cells =
        add("Add", {times(slice(all, 3, 0, 2), 2), transpose(cells(-0.5F, stride))});
    std::vector<float> anchors;
    for (const auto& [width, height] : std::span(kAnchors).subspan(3 * levels.size(), 3)) {
      anchors.insert(anchors.end(), {width, height});
    }
    const Value sizes = add("Mul", {add("Pow", {times(slice(all, 3, 2, 4), 2), net.scalar(2)}),
                                    net.weight(make_tensor({1, 3, 1, 2}, anchors))});
    const Value level =
        concat({times(in_cells, static_cast<float>(stride)), sizes, slice(all, 3, 4, 99)}, 3);
    levels.push_back(reshape(level, {batch_, -1, 5 + kClasses}));
  }
  return concat(levels, 1);
}

Value TinyYolo::yolox(bool decoded) {
  Value boxes = joined(4);
  if (decoded) {
    boxes = add("Mul", {concat({add("Add", {slice(boxes, 1, 0, 2), cells(0)}),
                                add("Exp", {slice(boxes, 1, 2, 4)})},
                               1),
                        strides()});
  }
  return transpose(concat({boxes, sigmoid(joined(1, -2)), sigmoid(joined(kClasses, -2))}, 1));
}

Value TinyYolo::distance_boxes(int bins, bool corners, const Value& angles) {
  Value distances = joined(4 * bins, bins == 1 ? 3 : 0);
  if (bins > 1) {
    std::vector<float> indices(bins);
    std::iota(indices.begin(), indices.end(), 0.0F);
    const Value shares =
        add("Softmax", {transpose(reshape(distances, {batch_, 4, bins, -1}), {0, 2, 1, 3})},
            {{"axis", int64_t{1}}});
    distances = reshape(add("Conv", {shares, net.weight(make_tensor({1, bins, 1, 1}, indices))}),
                        {batch_, 4, -1});
  }
  const Value near = slice(distances, 1, 0, 2);
  const Value far = slice(distances, 1, 2, 4);
  Value offset = times(add("Sub", {far, near}), 0.5F);
  if (!angles.empty()) {
    const auto part = [&](int axis, const std::string& function) {
      return add("Mul", {slice(offset, 1, axis, axis + 1), add(function, {angles})});
    };
    offset = concat({add("Sub", {part(0, "Cos"), part(1, "Sin")}),
                     add("Add", {part(0, "Sin"), part(1, "Cos")})},
                    1);
  }
  const Value boxes =
      corners ? concat({add("Sub", {cells(0.5F), near}), add("Add", {cells(0.5F), far})}, 1)
              : concat({add("Add", {cells(0.5F), offset}), add("Add", {near, far})}, 1);
  return add("Mul", {boxes, strides()});
}

Value TinyYolo::yolov8(int bins, bool corners) {
  return concat({distance_boxes(bins, corners), sigmoid(joined(kClasses, -5))}, 1);
}

Value TinyYolo::keypoints(int count) {
  const Value raw = reshape(joined(3 * count), {batch_, count, 3, -1});
  const Value places =
      add("Mul", {add("Add", {times(slice(raw, 2, 0, 2), 2), cells(0)}), strides()});
  return reshape(concat({places, sigmoid(slice(raw, 2, 2, 3))}, 2),
                 {batch_, 3 * int64_t{count}, -1});
}

Value TinyYolo::suppressed(const Value& boxes, const Value& scores,
                           const std::vector<Value>& settings, bool centers) {
  std::vector inputs{boxes, transpose(scores)};
  inputs.insert(inputs.end(), settings.begin(), settings.end());
  const Value kept = add("NonMaxSuppression", inputs, {{"center_point_box", int64_t{centers}}});
  return concat(
      {add("GatherND", {boxes, gather(kept, 1, net.ints({0, 2}))}),
       reshape(add("GatherND", {inputs[1], kept}), {-1, 1}), as_floats(slice(kept, 1, 1, 2))},
      1);
}

Value TinyYolo::best_pairs(const Value& boxes, const Value& scores, int64_t classes, int64_t k) {
  const Value rows = further(add("TopK", {reshape(largest(scores), {-1}), net.ints({k})}), 1);
  const Value best = add("TopK", {reshape(gather(scores, 1, rows), {-1}), net.ints({k})});
  const Value row = gather(rows, 0, add("Div", {further(best, 1), net.ints({classes})}));
  const Value ids = as_floats(add("Mod", {further(best, 1), net.ints({classes})}));
  return concat({gather(boxes, 1, row), reshape(best, {1, k, 1}), reshape(ids, {1, k, 1})}, 2);
}

Model TinyYolo::finish(const std::vector<Value>& outputs) {
  int count = 0;
  for (const Value& value : outputs) net.output(value, {.name = fmt::format("output{}", count++)});
  Model model{.format = "test", .network = std::move(net).finish()};
  for (Layer& layer : model.network.layers) {
    const int outputs = layer.type == "TopK" ? 2 : layer.type == "EfficientNMS_TRT" ? 4 : 1;
    for (int i = 1; i < outputs; ++i) layer.outputs.push_back(further(layer.outputs[0], i));
  }
  return model;
}

}  // namespace besra::test
