#include "formats/caffe/caffe.hpp"

#include <set>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "formats/caffe/layers.hpp"
#include "formats/caffe/losses.hpp"
#include "formats/caffe/weights.hpp"
#include "formats/damage.hpp"
#include "formats/protobuf/text.hpp"
#include "formats/ssd/pixels.hpp"
#include "prototxt.text.h"

namespace besra {
namespace caffe {
namespace {

using google::protobuf::RepeatedPtrField;
using protobuf::Block;
using namespace std::string_view_literals;
using Texts = RepeatedPtrField<std::string>;

std::string_view last_of(const Texts& texts) {
  return texts.empty() ? std::string_view() : *texts.rbegin();
}

std::string type_of(const schema::Layer& layer) {
  std::string type = lowercase(last_of(layer.type()));
  std::erase(type, '_');
  return type;
}

const LayerKind& kind_of(const schema::Layer& layer) {
  const std::string type = type_of(layer);
  for (const auto kinds : {learned_layers(), plain_layers(), ssd_layers()}) {
    const auto kind = std::ranges::find(kinds, type, &LayerKind::type);
    if (kind != kinds.end()) return *kind;
  }
  const bool training = type.ends_with("data") || type.ends_with("loss") || type == "accuracy";
  fail(ErrorCode::kUnsupported, "{}",
       training ? "this layer is for training. Name the model's deploy prototxt"
                : "Besra lacks this type of layer, or the prototxt is damaged");
}

/// Whether the layer is part of the network in the phase TEST, with no stages.
bool is_deployed(const schema::Layer& layer) {
  const auto holds = [](const schema::Rule& rule) {
    return rule.phase() == schema::Rule::TEST && rule.stage().empty() && rule.min_level() <= 0 &&
           rule.max_level() >= 0;
  };
  return std::none_of(layer.exclude().begin(), layer.exclude().end(), holds) &&
         (layer.include().empty() ||
          std::any_of(layer.include().begin(), layer.include().end(), holds));
}

/// Whether a field is about training, drawing or the choice of a kernel, or follows from the blobs.
bool is_idle(std::string_view field) {
  static const std::set<std::string_view> kIdle{"channel_shared",   "engine",
                                                "force_nd_im2col",  "moving_average_fraction",
                                                "save_file",        "scale_bias",
                                                "stable_prod_grad", "save_output_param",
                                                "visualize",        "visualize_threshold",
                                                "random_seed",      "conv_algos_override"};
  return field.ends_with("filler") || field.starts_with("cudnn") || kIdle.contains(field);
}

/// Forks add fields to a layer, so only one that is nearly a known one is taken for damage. But any
/// field among its parameters may change what it computes.
void refuse_unknown(const Block& block, std::string_view param) {
  for (const auto& [group, field] : block.unknown) {
    if (group.empty()) {
      for (const std::string_view name : {"bottom"sv, "top"sv, "include"sv, "exclude"sv, param})
        require(!is_misspelling(field, name), "it has '{}' in place of '{}'", field, name);
    } else if (group == param) {
      require(is_idle(field), ErrorCode::kUnsupported,
              "Besra lacks '{}' in its {}, which is damaged or comes from a fork of Caffe. If it "
              "does not change the layer's result, take it out",
              printable(field), param);
    }
  }
}

/// Throws for a layer under any other name than `own`, which would be passed over as a fork's
/// field.
void refuse_stray_layers(const std::vector<Block>& blocks, std::string_view own) {
  for (const Block& block : blocks) {
    const bool is_layer =
        block.name == "layers" ||
        std::ranges::count(block.unknown, "top", &protobuf::UnknownField::name) > 0;
    require(block.name == own || !is_layer, "line {}: it has '{}' in place of '{}'", block.line,
            block.name, own);
  }
}

std::vector<Shape> shapes_in(const RepeatedPtrField<schema::Shape>& messages) {
  std::vector<Shape> shapes;
  shapes.reserve(messages.size());
  for (const schema::Shape& shape : messages) shapes.push_back(vector_of(shape.dim()));
  return shapes;
}

class Importer {
 public:
  explicit Importer(const Weights& weights) : weights_(weights) {}

  Model run(const schema::Net& net, const std::vector<Block>& all_blocks) && {
    const bool is_old = net.layer().empty();
    const auto& layers = is_old ? net.layers() : net.layer();
    refuse_stray_layers(all_blocks, is_old ? "layers" : "layer");
    const auto blocks = protobuf::blocks_named(all_blocks, is_old ? "layers" : "layer");
    std::vector<Shape> shapes = shapes_in(net.input_shape());
    const Ints extents = vector_of(net.input_dim());
    for (auto at = extents.begin(); extents.end() - at >= 4; at += 4)
      shapes.emplace_back(at, at + 4);
    add_inputs(vector_of(net.input()), shapes);

    for (int i = 0; i < layers.size(); ++i) {
      const schema::Layer& layer = layers[i];
      with_context(fmt::format("line {}", blocks.at(i).line), [&] {
        const std::string name(last_of(layer.name()));
        writer_.set_scope(name);
        with_context(
            fmt::format("layer '{}' ({})", printable(name), printable(last_of(layer.type()))),
            [&] { add_layer(layer, name, blocks[i]); });
      });
    }
    require(!writer_.network().inputs.empty(), "declares no input");
    find_losses(layers);
    add_outputs();
    model_.network = std::move(writer_).finish();
    free_input_shapes();
    return std::move(model_);
  }

 private:
  void add_inputs(const Names& names, const std::vector<Shape>& shapes) {
    require(shapes.size() == names.size() || (shapes.size() == 1 && !names.empty()),
            "{} inputs have {} shapes", names.size(), shapes.size());
    for (std::size_t i = 0; i < names.size(); ++i) {
      const Shape& shape = shapes[std::min(i, shapes.size() - 1)];
      require(std::ssize(shape) <= limits::kTensorRank && element_count(shape) > 0,
              "an input cannot have the shape {}", shape);
      const std::string& name = names[i];
      blobs_[name] = {writer_.input({name, DType::kF32, shape}), static_cast<int>(shape.size())};
    }
  }

  void add_layer(const schema::Layer& layer, const std::string& name, const Block& block) {
    require(layer.type_size() == 1 && layer.name_size() <= 1, "a layer has one type and one name");
    if (!is_deployed(layer)) return;
    const Names tops = vector_of(layer.top());
    if (type_of(layer) == "input") {
      return add_inputs(tops, shapes_in(layer.input_param().shape()));
    }
    const LayerKind& kind = kind_of(layer);
    refuse_unknown(block, kind.param);
    LayerContext context{writer_, model_.head, layer};
    context.tops = static_cast<int>(tops.size());
    for (const std::string_view bottom : layer.bottom()) {
      const auto blob = blobs_.find(bottom);
      require(blob != blobs_.end(), "no earlier layer makes its bottom '{}'", printable(bottom));
      context.bottoms.push_back(blob->second);
      std::erase(unused_, bottom);
    }
    require(!context.bottoms.empty(), "has no bottom");
    if (const auto own = weights_.blobs.find(name); own != weights_.blobs.end()) {
      context.weights = own->second;
    }
    if (const auto trained = weights_.layers.find(name); trained != weights_.layers.end())
      refuse_lost_parameters(layer, trained->second);
    const Blobs made = kind.write(context);
    require(made.size() == tops.size(),
            tops.empty() ? ErrorCode::kInvalidData : ErrorCode::kUnsupported,
            "makes {} tops, not {}", made.size(), tops.size());
    for (std::size_t i = 0; i < tops.size(); ++i) {
      blobs_[unused_.emplace_back(tops[i])] = made[i];
    }
  }

  /// Caffe passes over the caffemodel's other layers, as those of training must be. A prototxt may
  /// also end early on purpose, to give features; but then it is no detector.
  void find_losses(const RepeatedPtrField<schema::Layer>& layers) {
    std::map<std::string_view, std::string_view> tops;
    bool has_priors = false;
    for (const schema::Layer& layer : layers) {
      tops[last_of(layer.name())] = layer.top_size() == 1 ? last_of(layer.top()) : "";
      has_priors |= type_of(layer) == "priorbox";
    }
    const std::set<std::string_view> results(unused_.begin(), unused_.end());
    for (const auto& [name, trained] : weights_.layers) {
      const std::string& top = trained.top;
      if (!blobs_.contains(top)) continue;
      const auto own = tops.find(name);
      if (own == tops.end()) {
        require(!weights_.blobs.contains(name),
                "it lacks the layer '{}', whose weights the caffemodel has for '{}'",
                printable(name), printable(top));
      } else if (own->second != top && !results.contains(top)) {
        require(!results.contains(own->second),
                "the layer '{}' makes '{}', which nothing reads, and in the caffemodel '{}'",
                printable(name), printable(own->second), printable(top));
      }
    }
    const bool ends_early = !weights_.blobs.empty() && !tops.contains(weights_.last_trained);
    if (!model_.head.family.empty() || (!has_priors && !ends_early)) return;
    model_.metadata[kNoHead] =
        fmt::format("this Caffe prototxt is damaged or cut short: it ends before {}",
                    has_priors ? "its DetectionOutput" : "the caffemodel's last layer");
  }

  void add_outputs() {
    require(!unused_.empty(), "has no layer that gives a result");
    for (const std::string& name : unused_) {
      const bool taken = std::ranges::count(writer_.network().inputs, name, &TensorInfo::name) > 0;
      writer_.output(blobs_[name].value, {taken ? name + "/output" : name});
    }
  }

  /// Caffe reshapes a network to whatever it is given. A detector's layers follow the image's size.
  void free_input_shapes() {
    const bool detects = !model_.head.family.empty();
    for (TensorInfo& input : model_.network.inputs) {
      if (!input.shape.empty()) input.shape[0] = detects ? 1 : -1;
    }
    Shape& image = model_.network.inputs[0].shape;
    if (!detects || image.size() != 4) return;
    model_.stated_preprocess.size = {static_cast<int>(image[3]), static_cast<int>(image[2])};
    image[2] = image[3] = -1;
  }

  const Weights& weights_;
  Writer writer_;
  Model model_{.format = "Caffe"};
  std::map<std::string, Blob, std::less<>> blobs_;
  Names unused_;
};

/// Returns false unless the caffemodel kept how its training images were scaled.
bool adopt_transform(Model& model, const std::optional<trained::Transform>& transform) {
  if (!transform) return false;
  std::vector<float> mean = vector_of(transform->mean_value());
  if (transform->has_mean_file() || (mean.empty() && !transform->has_scale())) return false;
  mean.resize(3, mean.empty() ? 0 : mean[0]);
  ssd::state_bgr_pixels(model, {mean[0], mean[1], mean[2]}, 1 / transform->scale(),
                        {Evidence::kStated, "from the data layer in the caffemodel"});
  return true;
}

}  // namespace
}  // namespace caffe

Model read_caffe(const ModelFile& prototxt, const ModelFile& caffemodel) {
  const caffe::Weights weights = with_context(caffemodel.name, [&] {
    refuse_placeholder(caffemodel.bytes);
    return caffe::read_weights(caffemodel.bytes);
  });
  Model model = with_context(prototxt.name, [&] {
    refuse_placeholder(prototxt.bytes);
    caffe::schema::Net net;
    const auto blocks = as_damage("this Caffe prototxt is damaged", [&] {
      return protobuf::parse_text(as_text(prototxt.bytes), descriptors::prototxt, net);
    });
    return as_damage("this Caffe prototxt is damaged, or is another caffemodel's",
                     [&] { return caffe::Importer(weights).run(net, blocks); });
  });
  with_context(caffemodel.name, [&] {
    if (!ssd::is_opencv_face_detector(model.network) &&
        caffe::adopt_transform(model, weights.transform)) {
      return;
    }
    if (!model.head.family.empty()) ssd::assume_caffe_pixels(model);
  });
  return model;
}

}  // namespace besra
