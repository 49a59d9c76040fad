// Deformable DETR, with or without box refinement and a second stage.

#include <optional>

#include "core/error.hpp"
#include "formats/transformers/blocks/deformable.hpp"
#include "formats/transformers/blocks/positions.hpp"
#include "formats/transformers/blocks/query_selection.hpp"
#include "formats/transformers/models/detr_parts.hpp"

namespace besra::transformers {
namespace {

class DeformableDetr {
 public:
  DeformableDetr(const Checkpoint& checkpoint, Model& model)
      : config_(checkpoint.config),
        model_(model),
        net_(checkpoint.weights),
        width_(config_.size("d_model", 256)),
        layers_(config_.size("decoder_layers", 6)),
        refines_(config_.flag("with_box_refine", false)),
        two_stage_(config_.flag("two_stage", false)),
        queries_(config_.size(two_stage_ ? "two_stage_num_proposals" : "num_queries", 300)) {
    require(refines_ || !two_stage_, "two_stage needs with_box_refine");
    prepare_detr_weights(checkpoint.weights);
    // The heads of earlier layers are for training, and tied ones may be stored twice.
    checkpoint.weights.ignore("class_embed");
    checkpoint.weights.ignore("bbox_embed");
  }

  void build() {
    const Value image = net_.input({"pixel_values", DType::kF32, {-1, 3, -1, -1}});
    const Value pixel_mask = add_pixel_mask(net_, model_);
    encode(add_levels(image), pixel_mask);
    decode(two_stage_ ? proposed_queries() : learned_queries());
  }

 private:
  struct Queries {
    Value content, positions;
    Value references;  ///< Boxes in the second of two stages, and otherwise points.
  };

  std::vector<Features> add_levels(const Value& image) {
    const int64_t count = config_.integer("num_feature_levels", 4, 1, 16);
    const std::vector<Features> maps =
        add_detr_backbone(net_, config_, image, count > 1 ? Ints{2, 3, 4} : Ints{4});
    require(std::ssize(maps) <= count, "the backbone gives {} maps, but num_feature_levels is {}",
            maps.size(), count);
    std::vector<Features> levels;
    for (int64_t i = 0; i < count; ++i) {
      const std::string name = fmt::format("model.input_proj.{}", i);
      const bool is_extra = i >= std::ssize(maps);
      const Features& source = !is_extra               ? maps[i]
                               : i == std::ssize(maps) ? maps.back()
                                                       : levels.back();
      const Convolution projection{
          .channels = width_, .kernel = is_extra ? 3 : 1, .stride = is_extra ? 2 : 1, .bias = true};
      levels.push_back(
          net_.group_norm(net_.conv(source, name + ".0", projection), name + ".1", 32));
    }
    return levels;
  }

  void encode(const std::vector<Features>& maps, const Value& pixel_mask) {
    const Value embeddings = net_.parameter("model.level_embed", {std::ssize(maps), width_});
    std::vector<Value> positions;
    for (int64_t i = 0; i < std::ssize(maps); ++i) {
      const Value mask = cells_on_picture(net_, maps[i].value, pixel_mask);
      const Value own = detr_positions(net_, config_, mask, 0.5F);
      positions.push_back(net_.sum(own, net_.slice(embeddings, 0, i, i + 1)));
    }
    levels_ = maps;
    padding_.emplace(net_, maps, pixel_mask);
    anchors_ = add_anchors(net_, maps, pixel_mask);
    memory_ = all_cells(net_, maps);
    const Value position = net_.concat(positions, 1);
    const LayerDesign design = detr_layer_design(config_, "encoder", 1024);
    const DeformableDesign sampling = sampling_of("encoder", design);
    const References references =
        padding_->references(net_.slice(anchors_.boxes, 2, 0, 2), false, sampling);
    for (int64_t i = 0; i < config_.integer("encoder_layers", 6, 0, 1024); ++i) {
      const std::string layer = fmt::format("model.encoder.layers.{}", i);
      const auto attend = [&](const Value& x) {
        return deformable_attention(net_, layer + ".self_attn", net_.sum(x, position), x,
                                    references, sampling, padding_->mask());
      };
      memory_ = residual(net_, memory_, layer + ".self_attn_layer_norm", design, attend);
      memory_ = feed_forward(net_, memory_, layer, design);
    }
  }

  DeformableDesign sampling_of(const std::string& part, const LayerDesign& design) {
    DeformableDesign sampling{.width = width_, .heads = design.heads, .levels = {}};
    const int64_t points = config_.size(part + "_n_points", 4);
    for (const Features& level : levels_) {
      sampling.levels.push_back({net_.extents(level.value, 2, 2), points});
    }
    return sampling;
  }

  /// Of tied heads a file keeps one, and which one depends on the version that saved it.
  std::string stored_head(const std::string& head, int64_t index, bool in_decoder) const {
    const std::string first_weight = head == "bbox_embed" ? ".layers.0.weight" : ".weight";
    for (const int64_t stored : {index, int64_t{0}}) {
      for (const bool within : {in_decoder, !in_decoder}) {
        std::string name = fmt::format("{}{}.{}", within ? "model.decoder." : "", head, stored);
        if (net_.weights().has(name + first_weight)) return name;
      }
    }
    return fmt::format("{}.{}", head, refines_ ? index : 0);
  }

  Value class_logits(const Value& x, int64_t index, bool in_decoder) {
    return net_.linear(x, stored_head("class_embed", index, in_decoder), width_,
                       model_.head.classes);
  }

  Value box_deltas(const Value& x, int64_t index, bool in_decoder) {
    return net_.mlp(x, stored_head("bbox_embed", index, in_decoder) + ".layers",
                    {width_, width_, width_, 4});
  }

  /// `embeddings` hold each query's position, and then its content.
  Queries split_queries(const Value& embeddings) {
    const Value content = net_.slice(embeddings, 2, width_, 2 * width_);
    return {content, net_.slice(embeddings, 2, 0, width_), {}};
  }

  Queries learned_queries() {
    Queries queries = split_queries(net_.unsqueeze(
        net_.parameter("model.query_position_embeddings.weight", {queries_, 2 * width_}), {0}));
    queries.references =
        net_.add("Sigmoid", {net_.linear(queries.positions, "model.reference_points", width_, 2)});
    return queries;
  }

  /// The first of two stages: each cell proposes a box, and the best become the queries.
  Queries proposed_queries() {
    net_.set_scope("proposals");
    const Value valid = net_.to_float(anchors_.valid);
    const Value logits = anchor_logits(net_, anchors_);
    const Value projected =
        net_.linear(net_.product(memory_, valid), "model.enc_output", width_, width_);
    const Value cells = net_.layer_norm(projected, "model.enc_output_norm", width_);
    const Value first_class = net_.slice(class_logits(cells, layers_, true), 2, 0, 1);
    const Value best = net_.top_rows(net_.reshape(first_class, {0, -1}), queries_);
    const Value deltas = box_deltas(net_.gather_rows(cells, best), layers_, true);
    const Value priors = net_.gather_rows(net_.for_each_image(logits, 3, memory_), best);
    const Value proposals = net_.add("Sigmoid", {net_.sum(deltas, priors)});

    const Value embedded = net_.linear(sine_embedding(net_, proposals, width_ / 2),
                                       "model.pos_trans", 2 * width_, 2 * width_);
    Queries queries = split_queries(net_.layer_norm(embedded, "model.pos_trans_norm", 2 * width_));
    queries.references = proposals;
    return queries;
  }

  void decode(Queries queries) {
    const LayerDesign design = detr_layer_design(config_, "decoder", 1024);
    const DeformableDesign sampling = sampling_of("decoder", design);
    Value x = queries.content;
    bool are_boxes = two_stage_;
    for (int64_t i = 0; i < layers_; ++i) {
      if (refines_ && i > 0) {
        const Value deltas = box_deltas(x, i - 1, true);
        queries.references = refine_boxes(net_, deltas, queries.references, are_boxes);
        are_boxes = true;
      }
      const std::string layer = fmt::format("model.decoder.layers.{}", i);
      const References references = padding_->references(queries.references, are_boxes, sampling);
      const std::string attention = layer + ".encoder_attn";
      x = decoder_layer(net_, x, layer, design, queries.positions, [&](const Value& placed) {
        return deformable_attention(net_, attention, net_.for_each_image(placed, 3, memory_),
                                    memory_, references, sampling, padding_->mask());
      });
    }
    const Value deltas = box_deltas(x, layers_ - 1, false);
    const Value boxes = refine_boxes(net_, deltas, queries.references, are_boxes);
    const Value logits = class_logits(x, layers_ - 1, false);
    finish_detector(net_, logits, boxes, queries_, model_.head.classes, model_);
  }

  const Config& config_;
  Model& model_;
  Layers net_;
  int64_t width_;
  int64_t layers_;  ///< Of the decoder.
  bool refines_;
  bool two_stage_;
  int64_t queries_;
  std::vector<Features> levels_;
  std::optional<Padding> padding_;
  Anchors anchors_;
  Value memory_;  ///< The encoder's output.
};

}  // namespace

void build_deformable_detr(const Checkpoint& checkpoint, Model& model) {
  DeformableDetr(checkpoint, model).build();
}

}  // namespace besra::transformers
