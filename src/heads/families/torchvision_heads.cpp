#include "heads/families/torchvision_heads.hpp"

#include "heads/table.hpp"

namespace besra::heads {
namespace {

struct Scale {
  float x = 1;
  float y = 1;
};

const Layer* producer(const Network& network, const std::string& value) {
  const auto found = std::ranges::find_if(network.layers, [&](const Layer& layer) {
    return std::ranges::count(layer.outputs, value) > 0;
  });
  return found == network.layers.end() ? nullptr : &*found;
}

/// The layer that makes one of `layer`'s inputs, if it has this type.
const Layer* before(const Network& network, const Layer* layer, std::size_t input,
                    std::string_view type) {
  if (layer == nullptr || input >= layer->inputs.size()) return nullptr;
  const Layer* earlier = producer(network, layer->inputs[input]);
  return earlier != nullptr && earlier->type == type ? earlier : nullptr;
}

std::optional<float> scalar_input(const Network& network, const Layer* layer, std::size_t input) {
  if (layer == nullptr || input >= layer->inputs.size()) return std::nullopt;
  const Tensor* tensor = nullptr;
  if (const auto found = network.weights.find(layer->inputs[input]);
      found != network.weights.end()) {
    tensor = &found->second;
  } else if (const Layer* constant = before(network, layer, input, "Constant");
             constant != nullptr && constant->attributes.contains("value")) {
    tensor = std::get_if<Tensor>(&constant->attributes.find("value")->second);
  }
  if (tensor == nullptr || tensor->size() != 1) return std::nullopt;
  return to_vector<float>(*tensor).front();
}

/// The last thing that the network does is to scale each coordinate back to its input's pixels.
std::optional<Scale> find_scale(const Network& tail, const std::string& boxes) {
  const Layer* joined = producer(tail, boxes);
  const auto factor = [&](std::size_t axis) {
    return scalar_input(tail, before(tail, before(tail, joined, axis, "Unsqueeze"), 0, "Mul"), 1);
  };
  const auto x = factor(0);
  const auto y = factor(1);
  return x && y ? std::optional(Scale{*x, *y}) : std::nullopt;
}

/// Of each NMS, which lies in the branch for "there are boxes".
void collect_ious(const Network& network, std::vector<std::optional<float>>& ious) {
  for (const Layer& layer : network.layers) {
    if (layer.type == "NonMaxSuppression") ious.push_back(scalar_input(network, &layer, 3));
    for (const auto& [name, value] : layer.attributes) {
      if (const auto* branch = std::get_if<std::shared_ptr<const Network>>(&value)) {
        collect_ious(**branch, ious);
      }
    }
  }
}

/// The values that enter the tail with four columns, as tables.
std::vector<Table> box_tables(const Graph& graph) {
  std::vector<Table> tables;
  for (const ValueId value : graph.outputs()) {
    const TensorType& type = graph.type(value);
    if (type.dtype == DType::kF32 && type.rank() == 2 && type.shape[1] == 4) {
      tables.push_back({value, 0, type.shape[0], 4, 4});
    }
  }
  return tables;
}

/// SSD decodes all of its boxes before it looks at a score.
std::optional<Reading> lift_ssd(const Graph& graph, const Node& softmax, Scale scale) {
  const std::vector<Table> boxes = box_tables(graph);
  const auto scores = as_table(graph, softmax.inputs[0]);
  if (boxes.size() != 1 || !scores || scores->rows != boxes[0].rows) return std::nullopt;
  Reading reading{.defaults = {.max_detections = 200}};
  reading.decoding.classes = static_cast<int>(scores->columns);
  reading.decoding.add({.columns = static_cast<int>(scores->rows),
                        .classes = scores->field(Field::kSoftmax),
                        .class_channels = reading.decoding.classes,
                        .background = 0,
                        .boxes = boxes[0].field()},
                       {.unit_x = scale.x, .unit_y = scale.y});
  return reading;
}

/// The corners of a level's anchors, if the tail holds just one such table.
std::vector<float> find_anchors(const Network& tail, int64_t rows) {
  const auto fits = [&](const auto& entry) { return entry.second.shape() == Shape{rows, 4}; };
  if (std::ranges::count_if(tail.weights, fits) != 1) return {};
  return to_vector<float>(std::ranges::find_if(tail.weights, fits)->second);
}

bool add_level(Decoding& decoding, const Subject& subject, const Tracer& tracer,
               const Table& offsets, ValueId flat_scores, Scale scale) {
  const int64_t classes = subject.graph.type(flat_scores).size() / offsets.rows;
  const Table scores{flat_scores, 0, offsets.rows, classes, classes};
  const std::vector<Grid> grids = find_grids(tracer, offsets);
  const std::vector<float> anchors = find_anchors(*subject.tail, offsets.rows);
  if (grids.size() != 1 || anchors.empty() || classes == 0) return false;
  if (decoding.classes != 0 && decoding.classes != classes) return false;
  decoding.classes = static_cast<int>(classes);

  const Grid& grid = grids[0];
  const auto prior = [&](int anchor, int cell) {
    const float* box = &anchors[4 * grid.row_of(anchor, cell)];
    const float width = (box[2] - box[0]) * scale.x;
    const float height = (box[3] - box[1]) * scale.y;
    return Prior{
        box[0] * scale.x + width / 2, box[1] * scale.y + height / 2, width, height, width, height};
  };
  std::vector<Prior> priors(grid.anchors);
  for (int anchor = 0; anchor < grid.anchors; ++anchor) priors[anchor] = prior(anchor, 0);
  // FCOS's score is a root, and its boxes are distances.
  const bool fcos = !is_probability(tracer, scores.at(0, 0));
  decoding.add({.rows = grid.rows,
                .columns = grid.columns,
                .stride_x = grid.columns > 1 ? prior(0, 1).x - priors[0].x : 0,
                .stride_y = grid.rows > 1 ? prior(0, grid.columns).y - priors[0].y : 0,
                .classes = scores.field(grid),
                .class_channels = decoding.classes,
                .boxes = offsets.field(grid),
                .box_coding = {.form = fcos ? BoxCoding::kDistances : BoxCoding::kCenterSize,
                               .growth = BoxCoding::kExponential,
                               .exponent_limit = std::log(1000.0F / 16),
                               .clip_x = static_cast<float>(subject.input.width),
                               .clip_y = static_cast<float>(subject.input.height)}},
               priors);
  return true;
}

/// RetinaNet and FCOS choose each level's best scores first, and decode only those.
std::optional<Reading> lift_levels(const Subject& subject, Scale scale) {
  const Graph& graph = subject.graph;
  const Tracer tracer(graph);
  std::vector<Table> offsets = box_tables(graph);
  std::vector<ValueId> scores = graph.outputs();
  std::erase_if(scores, [&](ValueId value) {
    return graph.type(value).dtype != DType::kF32 || graph.type(value).rank() != 1 ||
           graph.type(value).size() == 0 || !is_score(tracer, {value, 0});
  });
  if (offsets.empty() || offsets.size() != scores.size()) return std::nullopt;
  std::ranges::sort(offsets, std::greater(), &Table::rows);
  std::ranges::sort(scores, std::greater(), [&](ValueId id) { return graph.type(id).size(); });

  Reading reading{.defaults = {.top_k = 1000, .top_k_per_level = true, .max_detections = 300}};
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    if (offsets[i].rows == 0 ||
        !add_level(reading.decoding, subject, tracer, offsets[i], scores[i], scale)) {
      return std::nullopt;
    }
  }
  return reading;
}

}  // namespace

std::optional<float> find_torchvision_iou(const Network& tail) {
  std::vector<std::optional<float>> ious;
  collect_ious(tail, ious);
  return ious.size() == 1 && ious[0] > 0 && ious[0] <= 1 ? ious[0] : std::nullopt;
}

std::optional<Reading> lift_torchvision_head(const Subject& subject, const std::string& boxes) {
  const std::optional<Scale> scale = find_scale(*subject.tail, boxes);
  if (!scale) return std::nullopt;

  const std::vector<Node>& nodes = subject.graph.nodes();
  const auto softmax = std::find_if(nodes.rbegin(), nodes.rend(), [](const Node& node) {
    return node.as<op::Softmax>() != nullptr;
  });
  std::optional<Reading> reading = lift_levels(subject, *scale);
  if (!reading && softmax != nodes.rend()) reading = lift_ssd(subject.graph, *softmax, *scale);
  return reading;
}

}  // namespace besra::heads
