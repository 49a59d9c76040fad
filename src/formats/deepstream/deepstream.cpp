#include "formats/deepstream/deepstream.hpp"

#include "core/device.hpp"
#include "core/limits.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"
#include "formats/deepstream/key_file.hpp"

namespace besra {
namespace deepstream {
namespace {

constexpr int kLargest = 1'000'000;

/// These build TensorRT's engine, load plug-ins, place the model in a pipeline, or colour boxes.
constexpr std::string_view kWithoutEffect =
    " model-engine-file int8-calib-file gie-unique-id custom-lib-path"
    " parse-bbox-func-name parse-bbox-instance-mask-func-name parse-classifier-func-name"
    " engine-create-func-name force-implicit-batch-dim output-blob-names output-io-formats"
    " layer-device-precision strongly-typed use-dla-core output-tensor-meta"
    " tensor-meta-pool-size scaling-compute-hw network-input-order output-instance-mask"
    " disable-output-host-copy auto-inc-mem max-gpu-mem-per classifier-async-mode classifier-type"
    " workspace-size border-color bg-color unique-id parse-func"
    " parse-segmentation-func-name dump-input-tensor dump-output-tensor raw-output-file-write"
    " warmup-engine stabilize-buffer-count"
    // DeepStream itself passes over these for such a model, or on whole frames.
    " model-file proto-file uff-file uff-input-dims uff-input-order uff-input-blob-name"
    " tlt-encoded-model tlt-model-key classifier-threshold segmentation-threshold "
    "segmentation-output-order"
    " operate-on-gie-id operate-on-class-ids secondary-reinfer-interval input-object-min-width"
    " input-object-min-height input-object-max-width input-object-max-height ";

void read_files(Group& property, const fs::path& folder, Config& config) {
  const std::optional<std::string> onnx = property.text("onnx-file");
  const std::optional<std::string> cfg = property.text("custom-network-config");
  const std::optional<std::string> weights = property.text("model-file");
  require(!property.entries.contains("iou-threshold"),
          "holds only NMS settings. Name the config_infer_primary file that goes with it");
  require(onnx || cfg, ErrorCode::kUnsupported,
          "names no onnx-file and no custom-network-config. Besra cannot run a TensorRT engine, "
          "or a Caffe, UFF or encrypted TAO model: add onnx-file with the model as ONNX");
  // DeepStream too prefers a custom network to any other kind.
  config.model = folder / cfg.value_or(onnx.value_or(""));
  if (cfg && weights) config.options.weights = folder / *weights;
  if (const auto labels = property.text("labelfile-path")) config.options.labels = folder / *labels;
}

void read_filter(Group& property, const Options& flags, Config& config) {
  constexpr int kDefault = 6;  // NVIDIA's name for the nearest pixel.
  const int filter = property.integer("scaling-filter", 0, kDefault).value_or(kDefault);
  if (flags.preprocess.interpolation) return;
  require(filter <= 2 || filter == kDefault, ErrorCode::kUnsupported,
          "scaling-filter={} is not supported: choose another with --interpolation", filter);
  config.options.preprocess.interpolation =
      std::array{Interpolation::kNearest, Interpolation::kBilinear,
                 Interpolation::kBicubic}[filter % kDefault];
}

void read_preprocess(Group& property, Config& config) {
  require(!property.text("mean-file"), ErrorCode::kUnsupported,
          "mean-file is not supported; give the mean of each channel as offsets");
  PreprocessOptions& p = config.options.preprocess;
  const float divisor = 1 / property.number("net-scale-factor", 1e-6F, kLargest).value_or(1);
  // Files write 1/255 with more digits than are right.
  p.std.emplace().fill(std::abs(divisor - 255) < 1e-3F ? 255 : divisor);
  const int color = property.integer("model-color-format", 0, 2).value_or(0);
  config.is_gray = color == 2;
  p.color = color == 1 ? ColorOrder::kBgr : ColorOrder::kRgb;
  p.mean.emplace();
  if (const auto offsets = property.numbers("offsets", -kLargest, kLargest); !offsets.empty()) {
    require(offsets.size() == (color == 2 ? 1 : 3),
            "offsets must have one number a channel, not {}", offsets.size());
    for (std::size_t c = 0; c < 3; ++c) (*p.mean)[c] = offsets[c % offsets.size()];
  }
  const bool centred = property.flag("symmetric-padding");
  p.resize = ResizeMode::kStretch;
  if (property.flag("maintain-aspect-ratio")) {
    p.resize = centred ? ResizeMode::kLetterbox : ResizeMode::kTopLeft;
    p.pad_value = 0;
  }
  std::vector<float> dims = property.numbers("infer-dims", 1, limits::kInputSide);
  // The older key ends in the order of the axes.
  if (const auto older = property.numbers("input-dims", 0, limits::kInputSide);
      dims.empty() && older.size() >= 3) {
    dims.assign(older.begin(), older.begin() + 3);
  }
  if (dims.empty()) return;
  require(dims.size() == 3, "infer-dims must be channels;height;width");
  const int first = dims[0] > 3 && dims[2] <= 3 ? 0 : 1;  // Channels may come last.
  p.size = {static_cast<int>(dims[first + 1]), static_cast<int>(dims[first])};
}

void read_device(Group& property, std::string_view device, Config& config) {
  Options& options = config.options;
  const int gpu = property.integer("gpu-id", 0, 1023).value_or(0);
  const int mode = property.integer("network-mode", 0, 3).value_or(0);
  if (const auto size = property.integer("batch-size", 1, limits::kBatch))
    options.batch = {1, *size, *size};
  const bool wants_dla = property.flag("enable-dla");
  if (!parse_device(device)) {
    config.notes.emplace_back("config: gpu-id and network-mode apply only with --device cuda");
    if (wants_dla)
      config.warnings.emplace_back("the device is the CPU, so enable-dla does not apply");
    return;
  }
  require(!wants_dla, ErrorCode::kUnsupported,
          "enable-dla=1 is not supported: set it to 0 to run on the GPU itself");
  options.device = fmt::format("cuda:{}", gpu);
  options.precision =
      std::array{Precision::kFp32, Precision::kInt8, Precision::kFp16, Precision::kFp16}[mode];
}

void read_pipeline(Group& property, Config& config) {
  config.every =
      property.integer("interval", 0, std::numeric_limits<int>::max() / 2).value_or(0) + 1;
  require(property.integer("process-mode", 1, 2) != 2, ErrorCode::kUnsupported,
          "process-mode=2, on another model's boxes, is not supported: set it to 1 to run on whole "
          "images, such as crops");
  require(
      !property.flag("input-tensor-from-meta"), ErrorCode::kUnsupported,
      "input-tensor-from-meta=1 leaves the pre-processing to another file: give it in this one");
}

/// One [class-attrs-...] group, on top of `base`.
struct ClassAttributes {
  float score = 0.2F;
  float iou = 0.3F;
  Clustering::Rules rules;
};

ClassAttributes read_attributes(Group& group, ClassAttributes base, int cluster_mode) {
  const auto fraction = [&](std::string_view key, float& value) {
    // A threshold above 1 is the usual way to turn a class off.
    value = std::min(group.number(key, 0, kLargest).value_or(value), 1.0F);
  };
  const auto count = [&](std::string_view key, int& value, int least = 0) {
    value = group.integer(key, least, kLargest).value_or(value);
  };
  Clustering::Rules& rules = base.rules;
  fraction("threshold", base.score);
  fraction("pre-cluster-threshold", base.score);
  fraction("post-cluster-threshold", rules.score);
  fraction("nms-iou-threshold", base.iou);
  rules.eps = group.number("eps", 0, kLargest).value_or(rules.eps);
  rules.min_total_score =
      group.number("dbscan-min-score", 0, kLargest).value_or(rules.min_total_score);
  count("minboxes", rules.min_boxes);
  count("group-threshold", rules.group_threshold);
  count("topk", rules.top_k, -1);
  count("detected-min-w", rules.least.width);
  count("detected-min-h", rules.least.height);
  count("detected-max-w", rules.most.width);
  count("detected-max-h", rules.most.height);
  count("roi-top-offset", rules.top_margin);
  count("roi-bottom-offset", rules.bottom_margin);
  // DeepStream applies neither where it does not cluster by score.
  if (cluster_mode == 0 || cluster_mode == 4) rules.score = 0;
  if (cluster_mode == 0) rules.top_k = -1;
  return base;
}

/// The 2022 versions of DeepStream-Yolo build NMS into the engine, from this file.
bool read_engine_nms(const fs::path& folder, Config& config) {
  fs::path path = config.options.weights.parent_path() / "config_nms.txt";
  if (!fs::exists(path)) path = folder / "config_nms.txt";
  if (config.options.weights.empty() || !fs::exists(path)) return false;
  const Bytes bytes = map_file(path);
  with_context(path.string(), [&] {
    Group property = parse_key_file(bytes)["property"];
    const auto score = property.number("score-threshold", 0, 1);
    const auto iou = property.number("iou-threshold", 0, 1);
    const auto top_k = property.integer("topk", 1, kLargest);
    require(score && iou && top_k, "needs score-threshold, iou-threshold and topk in [property]");
    config.detect.score = std::max(*config.detect.score, *score);
    config.detect.iou = iou;
    config.detect.top_k = config.detect.max_detections = top_k;
    for (auto& [id, own] : config.per_class) own = {.score = std::max(*own.score, *score)};
  });
  config.notes.push_back("config: NMS settings from " + path.string());
  return true;
}

std::optional<int> class_of(std::string_view group) {
  constexpr std::string_view kPrefix = "class-attrs-";
  if (!group.starts_with(kPrefix)) return std::nullopt;
  const auto id = to_number<int>(group.substr(kPrefix.size()));
  return id >= 0 ? id : std::nullopt;
}

/// Whether any class has a group-threshold, without which that mode merges nothing.
bool groups_rectangles(KeyFile file) {
  return std::ranges::any_of(
      file, [](auto& group) { return group.second.integer("group-threshold", 0, kLargest) > 0; });
}

void read_detection(KeyFile& file, const fs::path& folder, Config& config) {
  Group& property = file["property"];
  const bool dbscan = property.flag("enable-dbscan");
  int mode = property.integer("cluster-mode", 0, 4).value_or(dbscan ? 1 : 0);
  ClassAttributes defaults;
  if (mode == 0 && !groups_rectangles(file)) {
    // DeepStream no longer comes with OpenCV, and has this NMS in place of groupRectangles.
    mode = 2;
    defaults.iou = 0.5F;
    defaults.rules.top_k = 20;
    config.notes.emplace_back("config: DeepStream's default clustering, which is NMS");
  }

  using Mode = Clustering::Mode;
  const ClassAttributes all = read_attributes(file["class-attrs-all"], defaults, mode);
  Clustering& clustering = config.clustering.emplace();
  clustering.mode = std::array{Mode::kGroupRectangles, Mode::kDbscan, Mode::kAsIs,
                               Mode::kDbscanThenNms, Mode::kAsIs}[mode];
  clustering.rules = all.rules;
  clustering.classes = property.integer("num-detected-classes", 0, kLargest).value_or(0);
  clustering.cuts_to_margins = property.flag("crop-objects-to-roi-boundary");
  config.detect = {.score = all.score, .iou = all.iou, .top_k = 0, .max_detections = 0};
  for (auto& [name, group] : file) {
    const std::optional<int> id = class_of(name);
    if (!id) continue;
    const ClassAttributes own = read_attributes(group, all, mode);
    config.per_class[*id] = {.score = own.score, .iou = own.iou};
    clustering.per_class[*id] = own.rules;
  }
  for (const float id : property.numbers("filter-out-class-ids", 0, kLargest)) {
    clustering.per_class[static_cast<int>(id)].dropped = true;
  }
  const bool nms = mode == 2 || (mode == 4 && read_engine_nms(folder, config));
  config.detect.nms = nms ? NmsMode::kClass : NmsMode::kNone;
  if (clustering.mode != Mode::kAsIs) {
    config.notes.push_back(
        fmt::format("config: boxes are merged by {}", mode == 0   ? "grouping rectangles"
                                                      : mode == 1 ? "DBSCAN"
                                                                  : "DBSCAN, then NMS"));
  }
}

void refuse_leftovers(const KeyFile& file) {
  for (const auto& [name, group] : file) {
    for (const auto& [key, entry] : group.entries) {
      require(kWithoutEffect.find(' ' + key + ' ') != std::string_view::npos,
              ErrorCode::kUnsupported,
              "line {}: {} in [{}] is not a key that Besra can apply: correct it, or take it out",
              entry.line, printable(key), printable(name));
    }
  }
}

}  // namespace
}  // namespace deepstream

Config read_deepstream_config(const Bytes& bytes, const fs::path& folder, const Options& flags) {
  using namespace deepstream;
  KeyFile file = parse_key_file(bytes);
  Group& property = file["property"];
  Config config;
  read_files(property, folder, config);
  read_preprocess(property, config);
  read_filter(property, flags, config);
  read_device(property, flags.device, config);
  read_pipeline(property, config);

  const bool is_classifier = property.flag("is-classifier");
  const int type = property.integer("network-type", 0, 100).value_or(is_classifier ? 1 : 0);
  require(type != 2, ErrorCode::kUnsupported,
          "network-type=2, semantic segmentation, is not supported");
  require(type != 3 || property.number("segmentation-threshold", 0, 1).value_or(0.5F) == 0.5F,
          ErrorCode::kUnsupported, "a mask is cut at 0.5, so segmentation-threshold must be that");
  if (type == 1) {
    config.detect.score = property.number("classifier-threshold", 0, 1);
    // A classifier's file is often a detector's at heart, and DeepStream passes over the rest.
    Config unused;
    read_detection(file, folder, unused);
  } else {
    read_detection(file, folder, config);
  }
  refuse_leftovers(file);
  return config;
}

}  // namespace besra
