#include "made_model.hpp"
#include <numeric>

#include "heads/heads.hpp"
#include "reference/reference.hpp"
#include "resolve/resolve.hpp"
#include "runtime/image_runner.hpp"

namespace besra::test {

namespace {

void expect_nothing_in_the_dark(const Model& model, const Options& options) {
  ImageRunner runner(OpenedModel{model, {.options = options}, "made"});
  const Size size = runner.model().preprocess->size;
  const Image black(size.width, size.height);
  const std::string& family = runner.model().head.family;
  // A classifier has best classes for any picture.
  const DetectOptions selection =
      family == "classifier" ? DetectOptions{.score = 1} : DetectOptions{};
  EXPECT_EQ(runner.detect(std::array<ImageView, 1>{black}, selection).at(0).size(), 0) << family;
}

}  // namespace

float logit(float probability) { return std::log(probability / (1 - probability)); }

Values sparse(int count, float rest, const std::map<int, float>& entries) {
  Values values(count, rest);
  for (const auto& [index, value] : entries) values.at(index) = value;
  return values;
}

Values certain_distances(int bins, const std::array<int, 4>& sides) {
  Values logits(std::size_t{4} * bins, 0);
  for (int side = 0; side < 4; ++side) logits.at(side * bins + sides.at(side)) = 30;
  return logits;
}

MadeModel::MadeModel(Size size, const std::string& input_name)
    : size_(size), image_(input({input_name, DType::kF32, {1, 3, size.height, size.width}})) {}

std::string MadeModel::map(int stride, const Values& lit, float rest) {
  const Ints window{stride, stride};
  const std::string cells =
      add("MaxPool", {image_},
          {{"kernel_shape", window}, {"strides", window}, {"ceil_mode", int64_t{1}}});
  Values weights;
  for (const float value : lit) weights.insert(weights.end(), {value - rest, 0, 0});
  return add("Conv", {cells, weight(make_tensor({std::ssize(lit), 3, 1, 1}, weights)),
                      weight(make_vector(Values(lit.size(), rest)))});
}

std::string MadeModel::scores(int stride, const Values& logits) {
  return add("Sigmoid", {map(stride, logits, kOff)});
}

std::string MadeModel::rows(const std::string& map, int columns) {
  return add("Reshape",
             {add("Transpose", {map}, {{"perm", Ints{0, 2, 3, 1}}}), ints({1, -1, columns})});
}

std::string MadeModel::concat(std::vector<std::string> parts, int64_t axis) {
  return add("Concat", std::move(parts), {{"axis", axis}});
}

std::array<std::string, 2> MadeModel::top_k(const std::string& values, int64_t k) {
  const std::string best = add("TopK", {values, ints({k})});
  return {best, best + " indices"};
}

std::vector<std::string> MadeModel::suppress(const std::string& boxes, const std::string& scores,
                                             float iou) {
  const std::string by_class = add("Transpose", {scores}, {{"perm", Ints{0, 2, 1}}});
  const std::string kept =
      add("NonMaxSuppression", {boxes, by_class, ints({100}), scalar(iou), scalar(0.01F)});
  const auto columns = [&](const Ints& which) {
    return add("Gather", {kept, ints(which)}, {{"axis", int64_t{1}}});
  };
  return {add("GatherND", {boxes, columns({0, 2})}), add("GatherND", {by_class, kept}),
          add("Reshape", {columns({1}), ints({-1})})};
}

std::string MadeModel::decoded_boxes(const std::array<int, 4>& distances, int bins, float offset) {
  Values steps(bins);
  std::iota(steps.begin(), steps.end(), 0);
  std::vector<std::string> levels;
  for (const int stride : {8, 16, 32}) {
    std::string sides = rows(map(stride, {distances.begin(), distances.end()}), 4);
    if (bins > 1) {
      const std::string shares =
          add("Softmax", {rows(map(stride, certain_distances(bins, distances)), bins)});
      sides = add("Reshape", {add("MatMul", {shares, weight(make_tensor({bins, 1}, steps))}),
                              ints({1, -1, 4})});
    }
    const auto length = static_cast<float>(stride);
    Values points;
    for (int row = 0; row < size_.height / stride; ++row) {
      for (int column = 0; column < size_.width / stride; ++column) {
        const float x = (static_cast<float>(column) + offset) * length;
        const float y = (static_cast<float>(row) + offset) * length;
        points.insert(points.end(), {x, y, x, y});
      }
    }
    const std::string signs = weight(make_vector(Values{-length, -length, length, length}));
    levels.push_back(add("Add", {add("Mul", {sides, signs}),
                                 weight(make_tensor({1, std::ssize(points) / 4, 4}, points))}));
  }
  return concat(levels, 1);
}

std::string MadeModel::class_scores() {
  return concat(
      {rows(scores(8, sparse(3, kOff)), 3), rows(scores(16, {kOff, kOff, logit(0.9F)}), 3),
       rows(scores(32, sparse(3, kOff)), 3)},
      1);
}

void MadeModel::mark(const std::string& activation) {
  const std::string result = activation == "Silu" ? add("Mul", {image_, add("Sigmoid", {image_})})
                                                  : add(activation, {image_});
  image_ = add("Add", {image_, add("Mul", {result, scalar(0)})});
}

Model MadeModel::with_outputs(const std::vector<std::string>& outputs) {
  for (const std::string& value : outputs) output(value, {.name = "out" + value});
  Model model{.network = std::move(*this).finish()};
  for (Layer& layer : model.network.layers) {
    if (layer.type == "TopK") layer.outputs.push_back(layer.name + " indices");
  }
  return model;
}

Detections detect_at(Model& model, int x, int y, const Options& options, Size source) {
  expect_nothing_in_the_dark(model, options);
  model = resolve(model, options);
  const Size size = model.preprocess->size;
  const DetectionGraph made = make_detection_graph(model, size);
  const Placement placement = place(made.preprocess, source == Size{} ? size : source);
  std::vector<Tensor> inputs;
  for (const InputRole role : made.input_roles) {
    const TensorType type = made.graph.type(made.graph.inputs()[inputs.size()]);
    inputs.push_back(role == InputRole::kImage
                         ? make_tensor(type.shape, sparse(static_cast<int>(type.size()), 0,
                                                          {{3 * (y * size.width + x), 1}}))
                         : side_input(role, type, placement));
  }
  const std::vector<Tensor> outputs = reference::run(made.graph, inputs);
  std::vector<const float*> values;
  values.reserve(outputs.size());
  for (const Tensor& output : outputs) values.push_back(output.values<float>().data());
  return decode(made.decoding, values, placement, model.head.defaults);
}

testing::Matcher<Detections> is_only(int class_id, float score, const Box& box) {
  const auto numbers = [](const Detections& found) {
    Values all;
    for (const Detection& d : found.items) {
      all.insert(all.end(), {static_cast<float>(d.class_id), 100 * d.score, d.box.x1, d.box.y1,
                             d.box.x2, d.box.y2});
    }
    return all;
  };
  const Values expected = numbers({.items = {{.class_id = class_id, .score = score, .box = box}}});
  return testing::ResultOf(numbers, testing::Pointwise(testing::FloatNear(0.02F), expected));
}

}  // namespace besra::test
