// The keys and names here are promises, which docs/engine-format.md defines. A struct that gains a
// member fails to compile here until that has a key.
#include "formats/engine/engine.hpp"

#include "core/limits.hpp"
#include "core/text.hpp"
#include "detect/stored_reading.hpp"
#include "formats/engine/archive.hpp"
#include "formats/engine/local_paths.hpp"
#include "formats/plugins/saved_operator.hpp"
#include "network/order.hpp"
#include "resolve/settings.hpp"
#include "text/text_model.hpp"
#include "text/tokenizer.hpp"

namespace besra {
namespace engine {

#define BESRA_NAMES(Enum, ...)                          \
  template <>                                           \
  struct Names<Enum> {                                  \
    static constexpr std::array kNames = {__VA_ARGS__}; \
  }

/// Gives a struct's members their keys, in the order of their declaration.
#define BESRA_KEYS(Struct, ...)                                              \
  template <>                                                                \
  struct Fields<Struct> {                                                    \
    static void visit(std::type_identity_t<Struct>& value, auto& archive) {  \
      static const std::vector<std::string> keys = split_keys(#__VA_ARGS__); \
      auto& [__VA_ARGS__] = value;                                           \
      visit_members(archive, keys.data(), __VA_ARGS__);                      \
    }                                                                        \
  }

namespace {

std::vector<std::string> split_keys(std::string_view list) {
  std::vector<std::string> keys;
  for (const std::string_view key : split(list, ',')) keys.emplace_back(trim(key));
  return keys;
}

void visit_members(auto& field, const std::string* key, auto&... members) {
  (field(key++->c_str(), members), ...);
}

}  // namespace

BESRA_NAMES(Precision, "auto", "fp32", "fp16", "bf16", "int8");
BESRA_NAMES(ResizeMode, "letterbox", "top-left", "stretch");
BESRA_NAMES(Interpolation, "bilinear", "bicubic", "nearest", "antialias", "antialias-bicubic",
            "align-corners", "asymmetric", "nearest-exact", "gaussian", "gaussian-scipy");
BESRA_NAMES(ColorOrder, "rgb", "bgr");
BESRA_NAMES(Preprocess::Rounding, "nearest-even", "down");
BESRA_NAMES(InputRole, "image", "image-channels-last", "scale-hw", "resized-size-hw",
            "source-size-wh", "pixel-mask", "text");
BESRA_NAMES(Evidence::Source, "assumed", "proved", "stated", "given");
BESRA_NAMES(NmsMode, "class", "agnostic", "none");
BESRA_NAMES(Overlap, "iou", "iou-inclusive", "diou", "polygon", "probabilistic",
            "iou-inclusive-in-source");
BESRA_NAMES(ScoreCalibration::Transform, "identity", "log", "inverse-logistic");
BESRA_NAMES(AnchorGrid::Kind, "exponential", "squared", "squared-activated", "region", "gaussian");
BESRA_NAMES(AnchorGrid::Point, "center", "left-top", "right-bottom");
BESRA_NAMES(Clustering::Mode, "as-is", "group-rectangles", "dbscan", "dbscan-then-nms");
BESRA_NAMES(Field::Squash, "as-is", "sigmoid", "softmax");
BESRA_NAMES(BoxCoding::Form, "corners", "distances", "center-size");
BESRA_NAMES(BoxCoding::Growth, "linear", "square", "exponential");
BESRA_NAMES(RoiMaps::Kind, "none", "resized-mask", "sampled-mask", "input-mask", "heat-maps");
BESRA_NAMES(Decoding::Space, "input-pixels", "source-pixels", "source-fractions");
// Names that were required are read back as given, so that they cannot keep an engine shut.
BESRA_NAMES(LabelFile::Origin, "given", "same-stem", "same-folder", "given");

// Some heads have a prior for each of 200,000 boxes.
static_assert(sizeof(Prior) == 6 * sizeof(float), "a prior's members are part of the format");
template <>
constexpr bool kIsPacked<std::vector<Prior>> = true;

BESRA_KEYS(Size, width, height);
BESRA_KEYS(Range<int>, min, max);
BESRA_KEYS(Range<Size>, min, max);
BESRA_KEYS(AllowedShapes, batches, sizes);
BESRA_KEYS(BatchRange, min, opt, max);
BESRA_KEYS(TensorInfo, name, dtype, shape);
BESRA_KEYS(Layer, type, domain, name, inputs, outputs, attributes, plugin);
BESRA_KEYS(Network, opset, other_opsets, inputs, outputs, weights, layers);
BESRA_KEYS(Preprocess, size, short_side, long_side_limit, size_multiple, fit_within, stretch_to,
           side_multiple, center_crop, pads_to_size, pad_stride, graph_size, resize, rounding,
           interpolation, channels, color, pad, mean, std);
BESRA_KEYS(PreprocessOptions, size, resize, interpolation, pad_value, color, mean, std);
BESRA_KEYS(DetectOptions, score, iou, top_k, max_detections, nms, classes, multi_label, tile,
           tile_overlap, prompt);
BESRA_KEYS(ClassThresholds, score, iou, top_k);
BESRA_KEYS(MatrixNms, least_score, top_k, gaussian, sigma);
BESRA_KEYS(Selection, score, iou, top_k, top_k_per_level, max_detections, nms, overlap, diou_beta,
           multi_label, drops_empty_masks, classes, per_class, matrix);
BESRA_KEYS(AnchorGrid, output, kind, anchors, scale_xy, softmax, point);
BESRA_KEYS(Clustering::Rules, eps, group_threshold, min_boxes, min_total_score, score, top_k, least,
           most, dropped, top_margin, bottom_margin);
BESRA_KEYS(Clustering, mode, rules, per_class, classes, cuts_to_margins);
BESRA_KEYS(NamedNms, counts_last_pixel, matrix);
BESRA_KEYS(ScoreCalibration::Curve, scale, slope, offset, min_score);
BESRA_KEYS(ScoreCalibration, transform, default_score, curves, least_raw_score,
           most_raw_detections);
BESRA_KEYS(Head, family, classes, grids, defaults, clustering, stated, anchors, named_nms,
           score_calibration);
BESRA_KEYS(Field, output, offset, anchor_stride, cell_stride, channel_stride, squash);
BESRA_KEYS(BoxCoding, form, growth, bins, y_first, exponent_scale, exponent_limit, pivot, far_inset,
           clip_x, clip_y);
BESRA_KEYS(AngleCoding, sine_cosine, scale, shift);
BESRA_KEYS(KeypointCoding, count, values, scale, shift);
BESRA_KEYS(Level, anchors, rows, columns, stride_x, stride_y, first_prior, classes, class_channels,
           background, objectness, uncertainties, root_score, class_ids, count, boxes, box_coding,
           angles, angle_coding, keypoints, keypoint_coding, mask_weights, mask_channels);
BESRA_KEYS(Prototypes, field, rows, columns, cut_to_box);
BESRA_KEYS(RoiMaps, kind, rows, columns, density_x, density_y);
BESRA_KEYS(Decoding, classes, levels, priors, prototypes, roi_maps, space, calibration);
BESRA_KEYS(StoredReading, size, adapter, decoding);
BESRA_KEYS(Evidence, source, reason);
BESRA_KEYS(LabelFile, path, lines, origin);
BESRA_KEYS(Model, format, network, metadata, input_roles, preprocess, stated_preprocess, head,
           plugin_head, labels, label_files, settled, allowed, evidence, readings, notes, text);
BESRA_KEYS(Rect, left, top, width, height);
BESRA_KEYS(InputOptions, crop, preprocess);

/// The stored options that have no key of their own, as the text of their flags.
std::map<std::string, std::string> stored_settings(const Options& options) {
  std::map<std::string, std::string> settings;
  for (const SettingText& row : written_settings(options)) {
    if (row.is_stored && !row.value.empty() && row.name != "batch" && row.name != "precision")
      settings[row.name] = row.value;
  }
  return settings;
}

template <>
struct Fields<Engine> {
  template <class Archive>
  static void visit(Engine& engine, Archive& field) {
    auto& [built_by, model, inputs, options, caches] = engine;
    std::map<std::string, std::string> settings = stored_settings(options);
    field("built_by", built_by);
    field("model", model);
    field("inputs", inputs);
    field("batch", options.batch);
    field("precision", options.precision);
    field("caches", caches);
    field("settings", settings);
    if constexpr (kReads<Archive>) {
      for (const Setting& row : settings_of(options)) {
        const auto text = settings.find(row.name);
        if (row.is_stored && text != settings.end())
          with_context(row.name, [&] { row.field.read(text->second); });
      }
    }
  }
};

template <>
struct Fields<TextModel> {
  template <class Archive>
  static void visit(TextModel& text, Archive& field) {
    // The problem names local files, and only a running model has values.
    auto& [tokenizer, encoder, max_tokens, problem, prompts, values, token_places] = text;
    const std::string saved = tokenizer ? tokenizer->serialize() : "";
    std::optional<Bytes> block;
    if (tokenizer) block = Bytes{bytes_of(saved)};
    field("tokenizer", block);
    field("encoder", encoder);
    field("max_tokens", max_tokens);
    field("prompts", prompts);
    field("token_places", token_places);
    if (kReads<Archive> && block) {
      tokenizer = std::make_shared<const Tokenizer>(
          with_context("tokenizer", [&] { return Tokenizer::deserialize(block->text()); }));
    }
  }
};

template <>
struct Concrete<CustomOperator> : std::type_identity<SavedOperator> {};

template <>
struct Fields<SavedOperator> {
  static void visit(SavedOperator& saved, auto& field) {
    field("name", saved.qualified_name);
    field("version", saved.saved_version);
    field("state", saved.state);
  }
};

template <>
struct Fields<CustomOperator> {
  static void visit(const CustomOperator& live, Writer& field) {
    const std::vector<std::byte> state = live.save();
    SavedOperator saved;
    saved.qualified_name = live.name();
    saved.saved_version = live.version();
    saved.state = {state};
    Fields<SavedOperator>::visit(saved, field);
  }
};

namespace {

/// What every importer makes sure of, and later code relies on.
void check_network(Network& network) {
  require(std::ssize(network.layers) <= limits::kNodes, ErrorCode::kLimitExceeded,
          "the network is past the limit of {} nodes", limits::kNodes);
  require(!network.outputs.empty(), "the network has no outputs");
  sort_layers(network);
}

void check_text(Model& model) {
  TextModel text = *model.text;
  if (text.encoder) {
    Network encoder = *text.encoder;
    check_network(encoder);
    text.encoder = std::make_shared<const Network>(std::move(encoder));
  }
  require(text.prompts.empty() || std::ranges::count(model.input_roles, InputRole::kText) == 0,
          "its prompts are fixed, but it has text inputs");
  const TokenPlaces& places = text.token_places;
  const auto is_whole = [&](const std::vector<int64_t>& row) {
    return !row.empty() && row.size() == places[0].size() && std::ranges::min(row) >= 0;
  };
  require(places.empty() ||
              (places.size() == text.prompts.size() && std::ranges::all_of(places, is_whole)),
          "the places of its tokens do not fit its prompts");
  model.text = std::make_shared<const TextModel>(std::move(text));
}

void check_model(Model& model) {
  check_network(model.network);
  if (model.text) with_context("text", [&] { check_text(model); });
  const auto is_image = [](InputRole role) {
    return role == InputRole::kImage || role == InputRole::kImageChannelsLast;
  };
  require(model.input_roles.empty() ? !model.settled
                                    : model.input_roles.size() == model.network.inputs.size() &&
                                          std::ranges::any_of(model.input_roles, is_image),
          "its input roles do not fit its inputs");
  for (std::size_t i = 0; i < model.input_roles.size(); ++i) {
    const TensorInfo& input = model.network.inputs[i];
    require(!is_image(model.input_roles[i]) || input.shape.size() == 3 || input.shape.size() == 4,
            "its input '{}' is no image", input.name);
  }
  require(model.preprocess || !model.settled, "it has a head, but no pre-processing");
  if (const auto& p = model.preprocess) {
    const auto is_side = [](int side) { return side >= 0 && side <= limits::kInputSide; };
    const auto is_size = [&](Size size) {
      return is_side(size.width) && is_side(size.height) && (size.width > 0) == (size.height > 0);
    };
    require(std::ranges::all_of(std::array{p->size, p->fit_within, p->stretch_to, p->graph_size},
                                is_size) &&
                std::ranges::all_of(std::array{p->short_side, p->long_side_limit, p->size_multiple,
                                               p->side_multiple, p->pad_stride},
                                    is_side) &&
                p->size_multiple > 0 && p->side_multiple > 0 &&
                (p->channels == 1 || p->channels == 3),
            "its pre-processing is out of range");
  }
  for (const AnchorGrid& grid : model.head.grids) {
    require(grid.output >= 0 && grid.output < std::ssize(model.network.outputs) &&
                !grid.anchors.empty(),
            "its head does not fit its outputs");
  }
  for (auto& stored : model.readings) {
    with_context("readings", [&] {
      require(model.settled, "it has no head");
      StoredReading checked = *stored;
      check_network(checked.adapter);
      check_stored(checked, model.head);
      stored = std::make_shared<StoredReading>(std::move(checked));
    });
  }
}

/// Whether it needs a rule or a filter that version 1 lacks.
bool is_past_version_1(const Preprocess& p) {
  return p.fit_within != Size{} || p.side_multiple > 1 || p.stretch_to != Size{} ||
         p.pads_to_size || p.pad_stride > 0 || p.graph_size != Size{} ||
         p.interpolation >= Interpolation::kAntialiasBicubic;
}

/// A reader of version 1 would pass over these keys, and give other results.
std::uint32_t version_for(const Engine& engine) {
  const Model& model = engine.model;
  const Head& head = model.head;
  const auto& clustering = head.clustering;
  const bool is_new =
      model.text || !model.readings.empty() || head.defaults.matrix ||
      head.defaults.drops_empty_masks || head.named_nms.matrix ||
      head.named_nms.counts_last_pixel || head.score_calibration ||
      (head.stated.tile && head.stated.max_detections) ||
      !stored_settings(engine.options).empty() ||
      (clustering && (has_margins(*clustering) ||
                      (clustering->classes > 0 && clustering->classes < head.classes))) ||
      (model.preprocess && is_past_version_1(*model.preprocess));
  return is_new ? 2 : 1;
}

}  // namespace
}  // namespace engine

Engine read_engine(const Bytes& bytes) {
  const engine::Container container(bytes);
  const engine::Reader root(container);
  return with_context("manifest", [&] {
    auto result = root.as<Engine>();
    engine::check_model(result.model);
    return result;
  });
}

std::vector<std::byte> encode_engine(const Engine& engine, std::uint32_t least_version) {
  Engine shared = engine;
  forget_local_paths(shared.model);
  engine::Writer writer;
  writer.write(shared);
  return std::move(writer).finish(std::max(least_version, engine::version_for(shared)));
}

}  // namespace besra
