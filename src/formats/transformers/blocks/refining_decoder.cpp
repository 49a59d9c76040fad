#include <cmath>

#include "core/error.hpp"
#include "formats/transformers/blocks/attention.hpp"
#include "formats/transformers/blocks/deformable.hpp"
#include "formats/transformers/blocks/query_selection.hpp"
#include "formats/transformers/blocks/real_time.hpp"

namespace besra::transformers {
namespace {

using enum RealTimeKind;

/// D-FINE's bins. Each stands for a move of one edge, as a share of the box's side: small steps
/// near the middle, and larger ones further out.
std::vector<float> bin_moves(int64_t bins, double up, double scale) {
  const int64_t middle = bins / 2;
  const double bound = std::abs(up * scale);
  const double step = std::pow(bound + 1, 2 / static_cast<double>(bins - 2));
  std::vector<float> moves(bins + 1);
  for (int64_t i = 1; i <= middle; ++i) {
    const double move = i == middle ? 2 * bound : std::pow(step, i) - 1;
    moves[middle + i] = static_cast<float>(move / std::abs(scale));
    moves[middle - i] = -moves[middle + i];
  }
  return moves;
}

class RefiningDecoder {
 public:
  RefiningDecoder(Layers& net, const Config& config, RealTimeKind kind,
                  const std::vector<Features>& levels, int64_t classes)
      : net_(net),
        config_(config),
        kind_(kind),
        classes_(classes),
        width_(levels[0].channels),
        layers_(config.size("decoder_layers", 6)),
        activation_(config.text("decoder_activation_function", "relu")),
        epsilon_(config.number("layer_norm_eps", 1e-5F)),
        sampling_(sampling_design(levels)),
        memory_(all_cells(net, levels)) {
    select_queries(levels);
  }

  /// Each layer moves the boxes of the one before it.
  Predictions refine_boxes() {
    for (int64_t i = 0; i < layers_; ++i) {
      add_layer(i);
      boxes_ = moved_boxes(head("bbox_embed", i));
    }
    return {class_logits(), boxes_};
  }

  /// The first layer gives boxes. It and each later one add to a distribution for each of their
  /// edges, and how sharp those are in the end adds to the logits.
  Predictions refine_distributions() {
    const int64_t last = config_.integer("eval_idx", -1, -layers_, layers_ - 1);
    if (last != -1 && last != layers_ - 1) refuse(fmt::format("eval_idx {}", last));
    const int64_t bins = config_.integer("max_num_bins", 32, 4, 1024);
    require(bins % 2 == 0, "max_num_bins must be even, not {}", bins);
    const Value moves = box_moves(bins);
    Value first_boxes, sizes, edges, shares;
    for (int64_t i = 0; i < layers_; ++i) {
      const Value before = queries_;
      add_layer(i);
      if (i == 0) {
        first_boxes = moved_boxes("model.decoder.pre_bbox_head");
        sizes = net_.add("Tile", {net_.slice(first_boxes, 2, 2, 4), net_.ints({1, 1, 2})});
      }
      const Value update =
          net_.mlp(i == 0 ? queries_ : net_.sum(queries_, before),
                   head("bbox_embed", i) + ".layers", {width_, width_, width_, 4 * (bins + 1)});
      edges = i == 0 ? update : net_.sum(update, edges);
      shares = net_.add("Softmax", {net_.reshape(edges, {0, 0, 4, bins + 1})});
      const Value change = net_.add("MatMul", {net_.reshape(shares, {0, 0, -1}), moves});
      boxes_ = net_.sum(net_.product(change, sizes), first_boxes);
    }
    const Value logits = class_logits();
    return {net_.sum(logits, location_quality(shares, bins)), boxes_};
  }

 private:
  DeformableDesign sampling_design(const std::vector<Features>& levels) const {
    const Ints points = config_["decoder_n_points"].is_array()
                            ? config_.sizes("decoder_n_points", {})
                            : Ints(levels.size(), config_.size("decoder_n_points", 4));
    require(points.size() == levels.size(), "decoder_n_points has {} values, for {} levels",
            points.size(), levels.size());
    DeformableDesign design{.width = width_, .heads = config_.size("decoder_attention_heads", 8)};
    for (std::size_t i = 0; i < levels.size(); ++i) {
      design.levels.push_back({net_.extents(levels[i].value, 2, 2), points[i]});
    }
    if (kind_ == kRtDetr) return design;
    design.offset_scale = config_.number("decoder_offset_scale", 0.5F);
    design.discrete = config_.text("decoder_method", "default") == "discrete";
    if (!design.discrete) config_.expect_text("decoder_method", "default");
    return design;
  }

  void select_queries(const std::vector<Features>& levels) {
    config_.expect_flag("learn_initial_query", false);
    const Anchors anchors = add_anchors(net_, levels, {});
    const Value logits = anchor_logits(net_, anchors);
    const SelectedQueries selected =
        select_cells(net_, net_.product(memory_, net_.to_float(anchors.valid)), logits,
                     {.width = width_,
                      .classes = classes_,
                      .queries = config_.size("num_queries", 300),
                      .projection = "model.enc_output.0",
                      .norm = "model.enc_output.1",
                      .class_head = "model.enc_score_head",
                      .box_head = "model.enc_bbox_head",
                      .epsilon = epsilon_});
    queries_ = selected.features;
    boxes_ = net_.add("Sigmoid", {net_.sum(selected.deltas, selected.anchors)});
  }

  /// A head that all layers share is saved once, under the index of any of them.
  std::string head(const char* list, int64_t layer) const {
    const auto name = [&](int64_t i) { return fmt::format("model.decoder.{}.{}", list, i); };
    const auto is_saved = [&](int64_t i) {
      return net_.weights().has(name(i) + ".weight") ||
             net_.weights().has(name(i) + ".layers.0.weight");
    };
    Ints saved;
    for (int64_t i = 0; i < layers_; ++i) {
      if (is_saved(i)) saved.push_back(i);
    }
    return name(saved.size() == 1 && kind_ != kRtDetr ? saved[0] : layer);
  }

  Value class_logits() {
    return net_.linear(queries_, head("class_embed", layers_ - 1), width_, classes_);
  }

  Value moved_boxes(const std::string& name) {
    const Value deltas = net_.mlp(queries_, name + ".layers", {width_, width_, width_, 4});
    return net_.add("Sigmoid", {net_.sum(deltas, net_.inverse_sigmoid(boxes_))});
  }

  /// [4 (bins + 1), 4]: what each bin of the left, top, right and bottom edge does to a box's
  /// centre and size.
  Value box_moves(int64_t bins) {
    const auto setting = [&](const std::string& key, float absent) {
      const std::string name = "model.decoder." + key;
      return net_.weights().has(name) ? net_.weights().get(name, {1}).values<float>()[0]
                                      : config_.number(key, absent);
    };
    const std::vector<float> moves = bin_moves(bins, setting("up", 0.5F), setting("reg_scale", 4));
    std::vector<float> matrix(16 * moves.size());
    for (std::size_t row = 0; row < 4 * moves.size(); ++row) {
      const std::size_t edge = row / moves.size();
      const float move = moves[row % moves.size()];
      matrix[4 * row + edge % 2] = edge < 2 ? -move / 2 : move / 2;
      matrix[4 * row + 2 + edge % 2] = move;
    }
    net_.set_scope("model.decoder.integral");
    return net_.floats(matrix, {4 * (bins + 1), 4});
  }

  /// [N, queries, 1], from the largest `shares` of each edge and their mean.
  Value location_quality(const Value& shares, int64_t bins) {
    const int64_t count = config_.integer("top_prob_values", 4, 1, bins + 1);
    const Value largest = net_.add("TopK", {shares, net_.ints({count})});
    const Value mean = net_.add("ReduceMean", {largest}, {{"axes", Ints{3}}});
    Ints widths(config_.size("lqe_layers", 2) + 1, config_.size("lqe_hidden_dim", 64));
    widths.front() = 4 * (count + 1);
    widths.back() = 1;
    return net_.mlp(net_.reshape(net_.concat({largest, mean}, 3), {0, 0, -1}),
                    fmt::format("model.decoder.lqe_layers.{}.reg_conf.layers", layers_ - 1),
                    widths);
  }

  Value box_positions() {
    const std::string name = "model.decoder.query_pos_head.layers";
    Value positions = kind_ == kDeimV2
                          ? net_.mlp(boxes_, name, {4, width_, width_, width_}, activation_)
                          : net_.mlp(boxes_, name, {4, 2 * width_, width_});
    if (kind_ < kDFine) return positions;
    return net_.add("Clip", {positions, net_.scalar(-10), net_.scalar(10)});
  }

  Value norm(const Value& x, const std::string& name, float epsilon) {
    return kind_ == kDeimV2 ? net_.rms_norm(x, name, width_, 1e-6F)
                            : net_.layer_norm(x, name, width_, epsilon);
  }

  /// In place of a residual: the sum of `x` and `update`, each with a learnt gate.
  Value gateway(const Value& x, const Value& update, const std::string& name) {
    const Value both = net_.concat({x, update}, 2);
    const Value gates = net_.linear(both, name + ".gate", 2 * width_, 2 * width_);
    const Value gated = net_.product(net_.add("Sigmoid", {gates}), both);
    const Value kept = net_.slice(gated, 2, 0, width_);
    return norm(net_.sum(kept, net_.slice(gated, 2, width_, 2 * width_)), name + ".norm", 1e-5F);
  }

  void add_layer(int64_t index) {
    const std::string layer = fmt::format("model.decoder.layers.{}", index);
    const Value positions = box_positions();
    Value x = queries_;
    Value placed = net_.sum(x, positions);
    Value update = multi_head_attention(net_, layer + ".self_attn", {placed, placed, x}, width_,
                                        sampling_.heads);
    x = norm(net_.sum(update, x), layer + ".self_attn_layer_norm", epsilon_);

    placed = net_.sum(x, positions);
    const References references = box_references(net_, boxes_);
    const std::string cross = layer + ".encoder_attn";
    // Transformers saves these factors and reads them again, so a file in BF16 has rounded ones.
    const std::string scales = cross + (kind_ < kDFine ? ".n_points_scale" : ".num_points_scale");
    if (net_.weights().has(scales))
      sampling_.point_scales = to_vector<float>(net_.weights().get(scales, {sampling_.points()}));
    update = kind_ < kDFine
                 ? deformable_attention(net_, cross, placed, memory_, references, sampling_)
                 : deformable_sampling(net_, cross, placed, memory_, references, sampling_);
    const bool is_gated = kind_ == kDeimV2 ? config_.flag("use_gateway", true) : kind_ == kDFine;
    x = is_gated ? gateway(x, update, layer + ".gateway")
                 : norm(net_.sum(update, x), cross + "_layer_norm", epsilon_);

    const int64_t hidden = config_.size("decoder_ffn_dim", 1024);
    update = kind_ == kDeimV2
                 ? net_.gated_mlp(x, layer + ".mlp", width_, hidden / 2, "silu")
                 : net_.mlp(x, layer + ".mlp.layers", {width_, hidden, width_}, activation_);
    queries_ = norm(net_.sum(update, x), layer + ".final_layer_norm", epsilon_);
  }

  Layers& net_;
  const Config& config_;
  RealTimeKind kind_;
  int64_t classes_;
  int64_t width_;
  int64_t layers_;
  std::string activation_;
  float epsilon_;
  DeformableDesign sampling_;
  Value memory_;
  Value queries_;
  Value boxes_;
};

}  // namespace

Predictions add_refining_decoder(Layers& net, const Config& config, RealTimeKind kind,
                                 const std::vector<Features>& levels, int64_t classes) {
  RefiningDecoder decoder(net, config, kind, levels, classes);
  return kind < kDFine ? decoder.refine_boxes() : decoder.refine_distributions();
}

}  // namespace besra::transformers
