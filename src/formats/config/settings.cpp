#include "formats/config/settings.hpp"

#include <algorithm>
#include <ranges>

#include "core/limits.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"

namespace besra {
namespace {

constexpr float kLargest = 1e6F;
constexpr int kLargestCount = 1'000'000'000;

/// A field that counts as not set while it equals `unset`.
template <class T, class Parse, class Format>
Setting::Field field_of(T& target, const T& unset, std::string form, const Parse& parse,
                        const Format& format) {
  return {std::move(form), [&target, parse](std::string_view text) { target = parse(text); },
          [&target, unset, format] { return target == unset ? std::string() : format(target); }};
}

template <class T, class Parse, class Format>
Setting::Field field_of(std::optional<T>& target, std::string form, Parse parse, Format format) {
  return field_of(target, std::optional<T>(), std::move(form), parse,
                  [format](const std::optional<T>& value) { return format(*value); });
}

std::string with_commas(const auto& values) { return fmt::format("{}", fmt::join(values, ",")); }

template <class T>
Setting::Field number(std::optional<T>& target, const char* form, T most) {
  const auto parse = [most](std::string_view text) { return parse_number<T>(text, 0, most); };
  return field_of(target, form, parse, [](T value) { return fmt::to_string(value); });
}

Setting::Field word(std::string& target, const char* form) {
  return field_of(target, {}, form, lowercase, [](const std::string& text) { return text; });
}

/// A plug-in's head is "domain::Name", in which case matters.
Setting::Field head_name(std::string& target) {
  return field_of(target, {}, "NAME", trim, [](const std::string& text) { return text; });
}

/// Case matters in what follows the name, which goes to another runtime.
Setting::Field backend_name(std::string& target) {
  const auto parse = [](std::string_view text) {
    return text.find_first_of(":,") == text.npos ? lowercase(text) : std::string(text);
  };
  return field_of(target, {}, "NAME", parse, [](const std::string& text) { return text; });
}

Setting::Field path(fs::path& target) {
  return {"FILE", [&target](std::string_view text) { target = text; },
          [&target] { return target.string(); }, true};
}

/// `words` name the values of T in order, from `first` on.
template <class T, class Target>
Setting::Field choice(Target& target, const std::vector<std::string>& words, int first = 0) {
  const auto parse = [=](std::string_view text) {
    const auto found = std::ranges::find(words, lowercase(text));
    require(found != words.end(), "expected one of {}, not '{}'",
            fmt::to_string(fmt::join(words, ", ")), printable(text));
    return static_cast<T>(found - words.begin() + first);
  };
  const auto format = [=](const std::optional<T>& value) {
    return words.at(static_cast<int>(*value) - first);
  };
  return field_of(target, Target(), fmt::format("{}", fmt::join(words, "|")), parse, format);
}

Setting::Field toggle(std::optional<bool>& target) {
  const auto parse = [](std::string_view text) {
    const std::string word = lowercase(text);
    const bool on = word == "true" || word == "yes" || word == "1";
    require(on || word == "false" || word == "no" || word == "0",
            "expected true or false, not '{}'", printable(text));
    return on;
  };
  return field_of(target, "", parse, [](bool on) { return fmt::to_string(on); });
}

Setting::Field triple(std::optional<std::array<float, 3>>& target, bool divides) {
  const auto parse = [divides](std::string_view text) {
    const std::vector<float> n = parse_numbers(text, -kLargest, kLargest);
    require(n.size() == 1 || n.size() == 3, "expected A,B,C, not '{}'", printable(text));
    require(!divides || std::ranges::count(n, 0.0F) == 0, "cannot be 0");
    return std::array{n.front(), n[n.size() / 2], n.back()};
  };
  return field_of(target, "A,B,C", parse, [](const auto& values) { return with_commas(values); });
}

std::string written_size(Size size) { return fmt::format("{}x{}", size.width, size.height); }

Setting::Field size(std::optional<Size>& target) {
  return field_of(target, "WxH", parse_size, written_size);
}

Setting::Field tile(std::optional<Size>& target) {
  const auto parse = [](std::string_view text) {
    const std::string word = lowercase(trim(text));
    return word == "none" || word == "0" ? kNoTiles : parse_size(text);
  };
  return field_of(target, "WxH|none", parse,
                  [](Size value) { return value == kNoTiles ? "none" : written_size(value); });
}

Setting::Field class_ids(std::vector<int>& target) {
  const auto parse = [](std::string_view text) {
    return lowercase(trim(text)) == "all" ? std::vector{kAllClasses}
                                          : parse_numbers(text, 0, kLargestCount);
  };
  const auto format = [](const std::vector<int>& ids) {
    return ids.front() == kAllClasses ? "all" : with_commas(ids);
  };
  return field_of(target, {}, "ID,ID,...|all", parse, format);
}

Setting::Field levels(std::optional<Levels>& target) {
  const auto parse = [](std::string_view text) {
    if (lowercase(trim(text)) == "auto") return kAutoLevels;
    constexpr double kFarthest = 1e38;
    const std::vector<double> n = parse_numbers(text, -kFarthest, kFarthest);
    require(n.size() == 2 && n[0] < n[1], "expected LOW,HIGH in rising order, not '{}'",
            printable(text));
    return Levels{n[0], n[1]};
  };
  return field_of(target, "LOW,HIGH|auto", parse, [](Levels range) {
    return range == kAutoLevels ? "auto" : with_commas(std::array{range.low, range.high});
  });
}

Setting::Field anchors(std::vector<std::array<float, 2>>& target) {
  const auto parse = [](std::string_view text) {
    const std::vector<float> n = parse_numbers(text, 0.0F, kLargest);
    require(n.size() % 2 == 0, "expected pairs of a width and a height");
    std::vector<std::array<float, 2>> pairs;
    for (std::size_t i = 0; i < n.size(); i += 2) pairs.push_back({n[i], n[i + 1]});
    return pairs;
  };
  return field_of(target, {}, "W,H,W,H,...", parse,
                  [](const auto& pairs) { return with_commas(std::views::join(pairs)); });
}

Setting::Field batch(BatchRange& target) {
  const auto read = [&target](std::string_view text) {
    const std::vector<int> n = parse_numbers(text, 1, limits::kBatch);
    require((n.size() == 1 || n.size() == 3) && std::ranges::is_sorted(n),
            "expected N, or MIN,OPT,MAX in rising order, not '{}'", printable(text));
    target = {n.size() == 1 ? 1 : n.front(), n[n.size() / 2], n.back()};
  };
  const auto written = [&target] {
    const bool unset = target.min == 1 && target.opt == 1 && target.max == 0;
    return unset ? std::string() : with_commas(std::array{target.min, target.opt, target.max});
  };
  return {"N|MIN,OPT,MAX", read, written};
}

}  // namespace

Size parse_size(std::string_view text) {
  std::string sides = lowercase(text);
  std::ranges::replace(sides, 'x', ',');
  const std::vector<int> n = parse_numbers(sides, 1, static_cast<int>(limits::kInputSide));
  require(n.size() <= 2, "expected WxH, not '{}'", printable(text));
  return Size{n.front(), n.back()};
}

fs::path parse_key_file(std::string_view text) {
  require(!text.empty(), "the file's name is empty");
  return text;
}

std::vector<Setting> settings_of(Options& options, DetectOptions& detect) {
  using enum Setting::Group;
  PreprocessOptions& p = options.preprocess;
  return {
      {kModel, "weights", path(options.weights), "The second file of a two-file model"},

      {kHead, "head", head_name(options.head), "The model's family, where it cannot be told"},
      {kHead, "labels", path(options.labels),
       "Class names: a text file, data.yaml, JSON, CSV or pbtxt"},
      {kHead, "anchors", anchors(options.anchors),
       "For raw heads: in input pixels, finest level first"},

      {kPreprocess, "size", size(p.size), "The network's input size"},
      {kPreprocess, "resize", choice<ResizeMode>(p.resize, {"letterbox", "top-left", "stretch"}),
       "How the image is fitted to that size"},
      {kPreprocess, "interpolation",
       choice<Interpolation>(p.interpolation,
                             {"bilinear", "bicubic", "nearest", "antialias", "antialias-bicubic",
                              "align-corners", "asymmetric", "nearest-exact"}),
       "Three of OpenCV's filters, or one of Pillow, Darknet or TensorFlow 1"},
      {kPreprocess, "pad-value", number(p.pad_value, "V", 255.0F),
       "The padding's pixel value, from 0 to 255"},
      {kPreprocess, "color", choice<ColorOrder>(p.color, {"rgb", "bgr"}),
       "The order of the network's channels"},
      {kPreprocess, "mean", triple(p.mean, false), "The input is (pixel - mean) / std..."},
      {kPreprocess, "std", triple(p.std, true), "...on pixels from 0 to 255"},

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
       "Default: fp32 on a CPU, fp16 on a GPU"},
      {kDevice, "threads", number(options.threads, "N", limits::kThreads),
       "Default: all the cores that the process may use"},
      {kDevice, "performance", choice<Performance>(options.performance, {"low", "normal", "high"}),
       "How much of the machine to take. Default: normal"},
      {kDevice, "batch", batch(options.batch), "Images at a time"},

      {kPictures, "levels", levels(options.levels),
       "The samples that are black and white in a file. Default: as stated, or each one's range"},
      {kFolders, "recursive", toggle(options.recursive), "Takes a folder's subfolders too"},
      {kOutputs, "overwrite", toggle(options.overwrite),
       "Lets outputs replace files that Besra did not write. Never an input"},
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
       {"NAME=VALUE", input_option},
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
      {kVideo,
       "track-score",
       {"T", score},
       "Only a box above this starts a track. Default: --score"},
      {kVideo,
       "lost-seconds",
       {"SECONDS", lost},
       "How long an unseen object keeps its id. Default: 1"},
  };
}

Options merged(Options preferred, Options fallback) {
  DetectOptions unused;
  const std::vector<Setting> targets = settings_of(preferred, unused);
  const std::vector<Setting> sources = settings_of(fallback, unused);
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const std::string text = sources[i].field.written();
    if (!text.empty() && targets[i].field.written().empty()) targets[i].field.read(text);
  }
  return preferred;
}

}  // namespace besra
