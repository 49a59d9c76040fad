#include "formats/caffe/caffe.hpp"

#include <set>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "formats/caffe/layers.hpp"
#include "formats/caffe/losses.hpp"
#include "formats/caffe/weights.hpp"
#include "formats/damage.hpp"
#include "formats/ssd/pixels.hpp"

namespace besra {
namespace caffe {
namespace {

using protobuf::Message;

constexpr std::size_t kMostKindsOfField = 100;

std::string type_of(const Message& layer) {
  std::string type = lowercase(layer.text("type"));
  std::erase(type, '_');
  return type;
}

const LayerKind& kind_of(const Message& layer) {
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
bool is_deployed(const Message& layer) {
  const auto holds = [](const Message& rule) {
    return rule.choice("phase", {"TRAIN", "TEST"}, 1) == 1 && !rule.has("stage") &&
           rule.integer("min_level") <= 0 && rule.integer("max_level") >= 0;
  };
  return std::ranges::none_of(layer.messages("exclude"), holds) &&
         (!layer.has("include") || std::ranges::any_of(layer.messages("include"), holds));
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

/// Forks add fields, so only one that is nearly a `known` one is taken for damage.
void refuse_misspelt(const Message& message, std::initializer_list<std::string_view> known) {
  for (const std::string_view field : message.unread()) {
    for (const std::string_view name : known)
      require(!is_misspelling(field, name), "it has '{}' in place of '{}'", field, name);
  }
}

/// Throws for a layer under any other name, which would be passed over as a fork's field.
std::vector<Message> layers_of(const Message& net) {
  const std::vector<std::string_view> fields = net.unread();
  const std::string own = std::ranges::count(fields, "layer") > 0 ? "layer" : "layers";
  const std::set<std::string> others(fields.begin(), fields.end());
  require(others.size() <= kMostKindsOfField, "it has {} kinds of field", others.size());
  for (const std::string& field : others) {
    if (field == own || !net.has_block(field.c_str())) continue;
    const Message block = net.message(field.c_str());
    require(!block.has("top"), "line {}: it has '{}' in place of '{}'", block.line(), field, own);
  }
  return net.messages(own.c_str());
}

std::vector<Shape> shapes_in(const std::vector<Message>& messages) {
  std::vector<Shape> shapes;
  shapes.reserve(messages.size());
  for (const Message& shape : messages) shapes.push_back(shape.integers("dim"));
  return shapes;
}

class Importer {
 public:
  explicit Importer(const Weights& weights) : weights_(weights) {}

  Model run(const Message& net) && {
    const std::vector<Message> layers = layers_of(net);
    std::vector<Shape> shapes = shapes_in(net.messages("input_shape"));
    const Ints extents = net.integers("input_dim");
    for (auto at = extents.begin(); extents.end() - at >= 4; at += 4)
      shapes.emplace_back(at, at + 4);
    add_inputs(net.texts("input"), shapes);

    for (const Message& layer : layers) {
      with_context(fmt::format("line {}", layer.line()), [&] {
        const std::string name(layer.text("name"));
        writer_.set_scope(name);
        with_context(fmt::format("layer '{}' ({})", printable(name), printable(layer.text("type"))),
                     [&] { add_layer(layer, name); });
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
  void add_inputs(const std::vector<std::string_view>& names, const std::vector<Shape>& shapes) {
    require(shapes.size() == names.size() || (shapes.size() == 1 && !names.empty()),
            "{} inputs have {} shapes", names.size(), shapes.size());
    for (std::size_t i = 0; i < names.size(); ++i) {
      const Shape& shape = shapes[std::min(i, shapes.size() - 1)];
      require(std::ssize(shape) <= limits::kTensorRank && element_count(shape) > 0,
              "an input cannot have the shape {}", shape);
      const std::string name(names[i]);
      blobs_[name] = {writer_.input({name, DType::kF32, shape}), static_cast<int>(shape.size())};
    }
  }

  void add_layer(const Message& layer, const std::string& name) {
    require(layer.texts("type").size() == 1 && layer.texts("name").size() <= 1,
            "a layer has one type and one name");
    if (!is_deployed(layer)) return;
    const std::vector<std::string_view> tops = layer.texts("top");
    if (type_of(layer) == "input") {
      return add_inputs(tops, shapes_in(layer.message("input_param").messages("shape")));
    }
    const LayerKind& kind = kind_of(layer);
    refuse_misspelt(layer, {"bottom", "top", "include", "exclude", kind.param});
    LayerContext context{writer_, model_.head, layer.message(kind.param)};
    context.tops = static_cast<int>(tops.size());
    for (const std::string_view bottom : layer.texts("bottom")) {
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
    for (const std::string_view field : context.param.unread()) {
      require(is_idle(field), ErrorCode::kUnsupported,
              "Besra lacks '{}' in its {}, which is damaged or comes from a fork of Caffe. If it "
              "does not change the layer's result, take it out",
              printable(field), kind.param);
    }
  }

  /// Caffe passes over the caffemodel's other layers, as those of training must be. A prototxt may
  /// also end early on purpose, to give features; but then it is no detector.
  void find_losses(const std::vector<Message>& layers) {
    std::map<std::string_view, std::string_view> tops;
    bool has_priors = false;
    for (const Message& layer : layers) {
      tops[layer.text("name")] = layer.texts("top").size() == 1 ? layer.text("top") : "";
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
bool adopt_transform(Model& model, const Message& transform) {
  constexpr protobuf::Key kScale{"scale", 1};
  std::vector<float> mean = transform.reals({"mean_value", 5});
  if (transform.has({"mean_file", 4}) || (mean.empty() && !transform.has(kScale))) return false;
  mean.resize(3, mean.empty() ? 0 : mean[0]);
  ssd::state_bgr_pixels(model, {mean[0], mean[1], mean[2]}, 1 / transform.real(kScale, 1),
                        "from the data layer in the caffemodel");
  return true;
}

}  // namespace
}  // namespace caffe

Model read_caffe(const ModelFile& prototxt, const ModelFile& caffemodel) {
  const caffe::Weights weights = with_context(caffemodel.name, [&] {
    refuse_placeholder(caffemodel.bytes);
    return caffe::read_weights(caffemodel.bytes.text());
  });
  Model model = with_context(prototxt.name, [&] {
    refuse_placeholder(prototxt.bytes);
    const auto net = as_damage("this Caffe prototxt is damaged", [&] {
      return protobuf::Message::from_text(as_text(prototxt.bytes));
    });
    return as_damage("this Caffe prototxt is damaged, or is another caffemodel's",
                     [&] { return caffe::Importer(weights).run(net); });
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
