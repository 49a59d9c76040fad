#include "resolve/settings.hpp"

#include <algorithm>
#include <limits>

#include "core/limits.hpp"

namespace besra {

using namespace option;

constexpr int kLargestCount = 1'000'000'000;

std::vector<Setting> settings_of(Options& options) {
  using enum Setting::Group;
  PreprocessOptions& p = options.preprocess;
  DetectOptions& detect = options.detect;
  constexpr bool kStored = true;
  return {
      {kModel, "weights", path(options.weights), "The second file of a two-file model"},
      {kModel, "text-model", model_name(options.text_model),
       "The tokenizer or text encoder that an open-vocabulary model's files lack"},

      {kHead, "head", head_name(options.head), "The model's family, where it cannot be told"},
      {kHead, "labels", path(options.labels),
       "Class names: a text file, data.yaml, JSON, CSV or pbtxt"},
      {kHead, "anchors", anchors(options.anchors),
       "For raw heads: in input pixels, finest level first"},

      {kPreprocess, "size", size(p.size), "The network's input size"},
      {kPreprocess, "resize", choice<ResizeMode>(p.resize, {"letterbox", "top-left", "stretch"}),
       "How the image is fitted to that size"},
      {kPreprocess, "interpolation",
       choice<Interpolation>(p.interpolation, {"bilinear", "bicubic", "nearest", "antialias",
                                               "antialias-bicubic", "align-corners", "asymmetric",
                                               "nearest-exact", "gaussian", "gaussian-scipy"}),
       "Three of OpenCV's filters, or one of Pillow, Darknet, TensorFlow 1 or OWLv2"},
      {kPreprocess, "pad-value", number(p.pad_value, "V", 255.0F),
       "The padding's pixel value, from 0 to 255"},
      {kPreprocess, "color", choice<ColorOrder>(p.color, {"rgb", "bgr"}),
       "The order of the network's channels"},
      {kPreprocess, "mean", triple(p.mean, false), "The input is (pixel - mean) / std..."},
      {kPreprocess, "std", triple(p.std, true), "...on pixels from 0 to 255"},

      {kSelection, "prompt", prompts(detect.prompt),
       "A class for an open-vocabulary model to find, in words. Repeat it for more"},
      {kSelection, "score", number(detect.score, "T", 1.0F), "Keeps boxes that score above this"},
      {kSelection, "iou", number(detect.iou, "T", 1.0F),
       "Drops boxes that overlap a better one by more"},
      {kSelection, "top-k", number(detect.top_k, "N", kLargestCount),
       "How many boxes enter NMS; 0 for all"},
      {kSelection, "max-detections", number(detect.max_detections, "N", kLargestCount),
       "How many leave it; 0 for all"},
      {kSelection, "classes", class_ids(detect.classes), "Keeps only these classes"},
      {kSelection, "nms", choice<NmsMode>(detect.nms, {"class", "agnostic", "none"}),
       "Which boxes compete"},
      {kSelection, "multi-label", toggle(detect.multi_label),
       "Reports every class of a box that passes"},

      {kTiling, "tile", tile(detect.tile), "Also looks at a larger image in tiles of this size"},
      {kTiling, "tile-overlap", number(detect.tile_overlap, "F", 0.9F),
       "The share of a tile that its neighbour covers too. Default: 0.2"},

      {kDevice, "device", word(options.device, "cpu|cuda[:N]"), "Default: cpu"},
      {kDevice, "backend", backend_name(options.backend),
       "auto, onnxruntime[:PROVIDER], openvino[:DEVICE], or reference for the plain kernels"},
      {kDevice, "precision",
       choice<Precision>(options.precision, {"fp32", "fp16", "bf16", "int8"}, 1),
       "Default: fp32 on a CPU, fp16 on a GPU", kStored},
      {kDevice, "threads", number(options.threads, "N", limits::kThreads),
       "Default: all the cores that the process may use"},
      {kDevice, "performance", choice<Performance>(options.performance, {"low", "normal", "high"}),
       "How much of the machine to take. Default: normal"},
      {kDevice, "batch", batch(options.batch), "Images at a time", kStored},

      {kPictures, "levels", levels(options.levels),
       "The samples that are black and white in a file. Default: as stated, or each one's range",
       kStored},
      {kFolders, "recursive", toggle(options.recursive), "Takes a folder's subfolders too"},
      {kOutputs, "overwrite", toggle(options.overwrite),
       "Lets outputs replace files that Besra did not write. Never an input"},
  };
}

std::vector<Setting> private_settings_of(Options& options) {
  using enum Setting::Group;
  const auto key_file = [&options](std::string_view text) {
    options.key_file = parse_key_file(text);
  };
  const auto workspace = [&options](std::string_view text) {
    options.workspace_limit =
        parse_number<std::size_t>(text, 0, std::numeric_limits<std::size_t>::max());
  };
  return {
      {kModel, "key-file", {"FILE", key_file}, "The key to encrypted files"},
      {kModel, "plugin", paths(options.plugins, "FILE"), "A library of operators or heads"},
      {kDevice,
       "workspace-limit",
       {"BYTES", workspace},
       "The most GPU memory in which the tuner may try a layer. Default: 1 GiB"},
  };
}

std::vector<Setting> settings_of(BuildOptions& build) {
  using enum Setting::Group;
  Calibration& calibration = build.calibration;
  return {
      {kBuild, "allow-batches", ranges(build.allowed.batches), "Refuses other batches"},
      {kBuild, "allow-sizes", ranges(build.allowed.sizes), "Refuses other input sizes"},
      {kCalibration, "calibration", paths(calibration.images, "DIR"),
       "A folder of pictures, or a .txt list"},
      {kCalibration, "calibration-table", path(calibration.table),
       "Read if it exists, else written"},
      {kCalibration, "calibration-method",
       choice<CalibrationMethod>(calibration.method, {"percentile", "minmax", "entropy"}),
       "Default: percentile"},
  };
}

std::vector<Setting> settings_of(ServingOptions& serving) {
  using enum Setting::Group;
  const auto instances = [&serving](std::string_view text) {
    serving.instances = parse_number(text, 1, limits::kThreads);
  };
  const auto delay = [&serving](std::string_view text) {
    serving.batch_delay =
        std::chrono::microseconds(parse_number(text, 0, std::numeric_limits<int>::max()));
  };
  return {
      {kServing,
       "instances",
       {"N", instances},
       "Runs of one model at once, on each device. Default: 1"},
      {kServing,
       "batch-delay-us",
       {"N", delay},
       "How long an image may wait for its batch to fill. Default: 0"},
  };
}

std::vector<Setting> settings_of(VideoOptions& video) {
  using enum Setting::Group;
  const auto every = [&video](std::string_view text) {
    video.every = parse_number(text, 1, kLargestCount);
  };
  const auto timeout = [&video](std::string_view text) {
    video.timeout =
        std::chrono::milliseconds(std::lround(1000 * parse_number(text, 0.01, 86400.0)));
  };
  const auto input_option = [&video](std::string_view text) {
    const std::size_t sign = text.find('=');
    require(sign != text.npos && sign > 0, "expected NAME=VALUE, not '{}'", printable(text));
    video.input_options[std::string(trim(text.substr(0, sign)))] = text.substr(sign + 1);
  };
  const auto stream = [&video](std::string_view text) {
    video.streams.emplace_back();
    if (!text.empty()) video.streams.back() = parse_number(text, 0, kLargestCount);
  };
  return {
      {kVideo, "stream", {"N", stream}, "Reads only this video stream of each source, from 0"},
      {kVideo, "decoder", word(video.decoder, "cpu|cuda[:N]"), "Default: where the model runs"},
      {kVideo, "every", {"N", every}, "Takes the first frame, and every Nth after it"},
      {kVideo, "live", toggle(video.live),
       "Drops late frames, and reconnects. Default: for cameras and endless streams"},
      {kVideo, "timeout", {"SECONDS", timeout}, "For a stream to give a frame. Default: 10"},
      {kVideo, "reconnects", number(video.reconnects, "N", kLargestCount),
       "Tries in a row for a live source to come back. Default: no limit"},
      {kVideo,
       "input-option",
       {.form = "NAME=VALUE", .read = input_option, .repeats = true},
       "For FFmpeg, such as video_size=1280x720"},
  };
}

std::vector<Setting> settings_of(TrackerOptions& tracker) {
  using enum Setting::Group;
  const auto score = [&tracker](std::string_view text) {
    tracker.score = parse_number(text, 0.0F, 1.0F);
  };
  const auto lost = [&tracker](std::string_view text) {
    tracker.lost_seconds = parse_number(text, 0.0, 86400.0);
  };
  return {
      {kTracker,
       "track-score",
       {"T", score},
       "Only a box above this starts a track. Default: --score"},
      {kTracker,
       "lost-seconds",
       {"SECONDS", lost},
       "How long an unseen object keeps its id. Default: 1"},
  };
}

std::vector<SettingText> written_settings(Options options) {
  std::vector<SettingText> written;
  for (const Setting& setting : settings_of(options))
    written.push_back({setting.group, setting.name, setting.field.written(), setting.is_stored});
  return written;
}

}  // namespace besra
