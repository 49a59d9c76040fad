// Transformers whose classes are prompts: a box for each query or patch, and a logit for each
// prompt or, in Grounding DINO, for each token of a caption. No NMS.

#include <cmath>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "heads/families/families.hpp"
#include "heads/read.hpp"
#include "text/text_model.hpp"

namespace besra::heads {
namespace {

/// The first output whose name has one of the words.
std::optional<Table> output_named(const LoweredModel& lowered,
                                  std::initializer_list<std::string_view> words) {
  const std::vector<ValueId> outputs = lowered.outputs();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string name = lowercase(lowered.model.network.outputs[i].name);
    if (std::ranges::any_of(words, [&](auto word) { return name.find(word) != name.npos; }) &&
        name.find("objectness") == name.npos) {
      return as_table(lowered.graph, outputs[i]);
    }
  }
  return std::nullopt;
}

/// Logits and boxes, by their names or else in that order. Boxes are fractions of the input.
std::optional<Layout> find_queries(const LoweredModel& lowered) {
  const std::vector<ValueId> outputs = lowered.outputs();
  if (outputs.size() < 2) return std::nullopt;
  std::optional<Table> logits = output_named(lowered, {"logit", "score"});
  std::optional<Table> boxes = output_named(lowered, {"box"});
  if (!logits || !boxes) {
    logits = as_table(lowered.graph, outputs[0]);
    boxes = as_table(lowered.graph, outputs[1]);
  }
  if (!logits || !boxes || boxes->columns != 4 || logits->rows != boxes->rows) return std::nullopt;
  if (!is_probability(Tracer(lowered.graph), boxes->at(0, 0))) return std::nullopt;
  Layout layout{.boxes = *boxes, .classes = *logits};
  layout.form.coding.form = BoxCoding::kCenterSize;
  layout.form.units = fractions_in(lowered.input);
  return layout;
}

/// A prompt's logit is the best of its tokens'.
Table best_of_tokens(LoweredModel& lowered, const Table& logits) {
  const TokenPlaces& places = lowered.model.text->token_places;
  std::vector<int64_t> all;
  for (const auto& row : places) all.insert(all.end(), row.begin(), row.end());
  require(std::ranges::max(all) < logits.columns, ErrorCode::kInvalidArgument,
          "the prompts come to more tokens together than the {} that the model scores",
          logits.columns);
  Graph& graph = lowered.graph;
  const int64_t prompts = std::ssize(places);
  ValueId indices = lowered.find(kTokenPlaces);
  if (indices == kNoValue)
    indices = graph.add_constant(make_tensor({prompts, std::ssize(places.front())}, all));
  const auto apply = [&](Op op, std::vector<ValueId> inputs) {
    return graph.add(std::move(op), std::move(inputs), "scores of prompts");
  };
  ValueId x = apply(op::Reshape{{logits.rows, logits.columns}}, {logits.value});
  x = apply(op::Gather{1}, {x, indices});
  x = apply(op::Reduce{op::Reduce::kMax, {2}}, {x});
  return {.value = x, .rows = logits.rows, .row_stride = prompts, .columns = prompts};
}

/// The two differ in their pre-processing alone.
bool seems_owlv2(const LoweredModel& lowered) {
  const Network& network = lowered.model.network;
  const auto is_named = [](const std::string& name) {
    return lowercase(name).find("owlv2") != std::string::npos;
  };
  return std::ranges::any_of(network.layers, is_named, &Layer::name) ||
         std::ranges::any_of(network.weights, [&](auto& entry) { return is_named(entry.first); });
}

}  // namespace

std::optional<Size> size_of_positions(const Network& network) {
  const auto first = std::ranges::find(network.layers, "Conv", &Layer::type);
  if (first == network.layers.end() || first->inputs.size() < 2) return std::nullopt;
  const auto filters = network.weights.find(first->inputs[1]);
  if (filters == network.weights.end() || filters->second.rank() != 4) return std::nullopt;
  const Shape& patch = filters->second.shape();
  if (patch[2] < 8) return std::nullopt;
  // A row for each patch of a square, and one for the class token. The text's tables have other
  // counts: 16 places and 49408 tokens.
  std::optional<Size> size;
  for (const auto& [name, weight] : network.weights) {
    if (weight.rank() < 2 || weight.rank() > 3 || weight.shape().back() != patch[0]) continue;
    const int64_t rows = weight.shape().end()[-2];
    const int64_t cells = std::llround(std::sqrt(rows));
    if (cells < 2 || cells * cells + 1 != rows || cells * patch[2] > limits::kInputSide) continue;
    const auto side = static_cast<int>(cells * patch[2]);
    if (size && size->width != side) return std::nullopt;
    size = {side, side};
  }
  return size;
}

std::optional<HeadSpec> read_open_vocabulary(LoweredModel& lowered) {
  const Model& model = lowered.model;
  if (!model.text) return std::nullopt;
  std::optional<Layout> layout = find_queries(lowered);
  if (!layout) return std::nullopt;
  const bool has_caption = !model.text->token_places.empty();
  const std::string_view family = has_caption ? "grounding-dino"
                                  : lowered.named && model.head.family != "grounding-dino"
                                      ? std::string_view(model.head.family)
                                  : seems_owlv2(lowered) ? "owlv2"
                                                         : "owl-vit";
  if (lowered.named && family != model.head.family) return std::nullopt;
  const bool has_logits = !is_probability(Tracer(lowered.graph), layout->classes.at(0, 0));
  if (has_caption) layout->classes = best_of_tokens(lowered, layout->classes);

  HeadSpec spec = spec_of(family);
  spec.decoding = decoding_of(lowered, {&*layout, 1});
  if (has_logits) spec.decoding.levels.front().classes.squash = Field::kSigmoid;
  if (!lowered.named && !has_caption && !model.preprocess)
    spec.evidence["head"] = {Evidence::kAssumed, "by the names of its layers"};
  return spec;
}

void keep_prompted_classes(LoweredModel& lowered, Decoding& decoding) {
  if (!lowered.model.text) return;
  const int count = static_cast<int>(lowered.model.text->prompts.size());
  // Another family would take a caption's tokens for classes.
  const bool reads_tokens = !lowered.model.text->token_places.empty() && decoding.classes != count;
  Graph& graph = lowered.graph;
  for (Level& level : decoding.levels) {
    if (!level.class_ids.exists()) {
      require(level.class_channels >= count && !reads_tokens, ErrorCode::kUnsupported,
              "the outputs have {} scores for each box, which do not fit {} prompts",
              level.class_channels, count);
      level.class_channels = count;
    } else if (decoding.classes != count) {
      // The graph has picked the classes, so the ids of the spare ones are made negative.
      const auto apply = [&](Op op, std::vector<ValueId> inputs) {
        return graph.add(std::move(op), std::move(inputs), "ids of prompts");
      };
      const auto number = [&](int n) { return graph.add_constant(make_scalar<float>(n)); };
      const ValueId ids = apply(op::Cast{DType::kF32}, {level.class_ids.output});
      const ValueId is_prompt = apply(op::Binary{op::Binary::kLess}, {ids, number(count)});
      level.class_ids.output = apply(op::Select{}, {is_prompt, ids, number(-1)});
    }
  }
  decoding.classes = count;
}

}  // namespace besra::heads
