#include <map>
#include <ranges>

#include "backends/registry/registry.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "core/text.hpp"
#include "detect/allowed_shapes.hpp"
#include "detect/labels.hpp"
#include "detect/tiling.hpp"
#include "evidence_report.hpp"
#include "formats/open.hpp"
#include "graph_report.hpp"
#include "lower/lower.hpp"
#include "runtime/compatibility.hpp"
#include "survey.hpp"
#include "text/text_model.hpp"

namespace besra::cli {
namespace {

/// For the size of an input that follows the image.
constexpr Size kTypicalPhoto{640, 480};

void print_section(std::string_view title, const std::vector<std::string>& lines) {
  for (const std::string& line : lines) {
    print(fmt::format("{:<16}{}\n", std::exchange(title, ""), printable(line)));
  }
}

/// The items with commas between them, in lines that fit a terminal.
std::vector<std::string> wrapped(const std::vector<std::string>& items) {
  constexpr std::size_t kWidth = 80;
  std::vector<std::string> lines;
  for (const std::string& item : items) {
    if (!lines.empty()) lines.back() += ',';
    if (lines.empty() || lines.back().size() + item.size() >= kWidth) {
      lines.push_back(item);
    } else {
      lines.back() += ' ' + item;
    }
  }
  return lines;
}

std::vector<std::string> describe(const std::vector<TensorInfo>& tensors) {
  std::vector<std::string> lines;
  lines.reserve(tensors.size());
  for (const TensorInfo& info : tensors) {
    // An empty shape may be one that the file does not state.
    const std::string type =
        info.shape.empty() ? std::string(name_of(info.dtype)) : to_string({info.dtype, info.shape});
    lines.push_back(fmt::format("{}  {}", info.name, type));
  }
  return lines;
}

std::vector<std::string> describe(const Preprocess& p) {
  constexpr std::array kResize = {"letterbox", "top-left", "stretch"};
  constexpr std::array kInterpolation = {
      "bilinear",      "bicubic",    "nearest",       "antialias", "antialias-bicubic",
      "align-corners", "asymmetric", "nearest-exact", "gaussian",  "gaussian-scipy"};
  const auto spelled = [](Size size) { return fmt::format("{}x{}", size.width, size.height); };
  std::string geometry =
      fmt::format("{}, {}", spelled(p.size), kResize[static_cast<int>(p.resize)]);
  if (p.size == Size{} || p.pads_to_size) {
    geometry = p.stretch_to != Size{}   ? "stretched to " + spelled(p.stretch_to)
               : p.fit_within != Size{} ? "within " + spelled(p.fit_within)
                                        : fmt::format("short side {}, long side at most {}",
                                                      p.short_side, p.long_side_limit);
    if (p.side_multiple > 1) geometry += fmt::format(", cut to multiples of {}", p.side_multiple);
    if (p.pads_to_size) geometry += ", padded to " + spelled(p.size);
  }
  if (p.size != Size{} && p.resize != ResizeMode::kStretch) {
    geometry += fmt::format(", padded with {:g}", fmt::join(p.pad, ","));
  }
  if (p.pad_stride > 0) geometry += fmt::format(" to a multiple of {}", p.pad_stride);
  if (p.graph_size != Size{}) geometry += ", in place of the graph's own resizing";
  const char* color = p.color == ColorOrder::kRgb ? "rgb" : "bgr";
  return {fmt::format("{}, {}", geometry, kInterpolation[static_cast<int>(p.interpolation)]),
          fmt::format("{}, mean {:g}, std {:g}", p.channels == 1 ? "grey" : color,
                      fmt::join(p.mean, ","), fmt::join(p.std, ","))};
}

/// Under DeepStream's names, and only those that are set.
void add_rules(std::vector<std::string>& lines, std::string_view title,
               const Clustering::Rules& rules) {
  const std::pair<const char*, double> values[] = {{"eps", rules.eps},
                                                   {"group-threshold", rules.group_threshold},
                                                   {"minBoxes", rules.min_boxes},
                                                   {"dbscan-min-score", rules.min_total_score},
                                                   {"post-cluster-threshold", rules.score},
                                                   {"topk", rules.top_k},
                                                   {"detected-min-w", rules.least.width},
                                                   {"detected-min-h", rules.least.height},
                                                   {"detected-max-w", rules.most.width},
                                                   {"detected-max-h", rules.most.height},
                                                   {"roi-top-offset", rules.top_margin},
                                                   {"roi-bottom-offset", rules.bottom_margin}};
  std::vector<std::string> items;
  if (rules.dropped) items.emplace_back("filtered out");
  for (const auto& [key, value] : values) {
    if (value > 0) items.push_back(fmt::format("{} {:g}", key, value));
  }
  if (!items.empty()) lines.push_back(fmt::format("{}: {}", title, fmt::join(items, ", ")));
}

std::vector<std::string> describe(const Head& head, bool takes_prompts) {
  constexpr std::array kNms = {"class", "agnostic", "none"};
  const Selection& s = head.defaults;
  const auto limit = [](int count) { return count == 0 ? "all" : std::to_string(count); };
  std::vector lines{
      takes_prompts ? head.family + ", whose classes are the prompts of each call"
      : counts_its_classes(head.family, head.classes)
          ? fmt::format("{}, {} {}", head.family, head.classes,
                        head.classes == 1 ? "class" : "classes")
          : head.family + ", whose graph does not show how many classes it has",
      fmt::format("score {:g}, iou {:g}, nms {}, top-k {}, max-detections {}", s.score, s.iou,
                  kNms[static_cast<int>(s.nms)], limit(s.top_k), limit(s.max_detections))};
  if (s.multi_label) lines.back() += ", multi-label";
  if (!s.classes.empty()) lines.push_back(fmt::format("classes {}", fmt::join(s.classes, ",")));
  if (!head.anchors.empty())
    lines.push_back(fmt::format("anchors {:g}", fmt::join(std::views::join(head.anchors), ",")));
  if (const std::optional<Size> tile = tile_of(head, {})) {
    lines.push_back(fmt::format("tile {}x{}, tile-overlap {:g}", tile->width, tile->height,
                                head.stated.tile_overlap.value_or(kTileOverlap)));
  }
  for (const auto& [id, own] : s.per_class) {
    lines.push_back(fmt::format("class {}: score {:g}, iou {:g}", id, own.score.value_or(s.score),
                                own.iou.value_or(s.iou)));
  }
  if (const auto& clustering = head.clustering) {
    if (clustering->classes > 0)
      lines.push_back(fmt::format("num-detected-classes {}", clustering->classes));
    add_rules(lines, "all classes", clustering->rules);
    for (const auto& [id, rules] : clustering->per_class)
      add_rules(lines, fmt::format("class {}", id), rules);
  }
  return lines;
}

/// What an engine or a config file says of where and how to run.
std::vector<std::string> describe(const Config& config) {
  using enum Setting::Group;
  std::vector<std::string> items;
  for (const SettingText& setting : written_settings(config.options)) {
    if (!setting.value.empty() &&
        std::ranges::count(std::array{kDevice, kPictures, kFolders, kOutputs}, setting.group) > 0)
      items.push_back(setting.name + ' ' + setting.value);
  }
  if (config.every > 1) items.push_back(fmt::format("every {}", config.every));
  return wrapped(items);
}

std::vector<std::string> describe_labels(std::vector<std::string> labels) {
  constexpr std::size_t kShown = 8;
  if (labels.size() > kShown + 1) {
    labels[kShown] = fmt::format("and {} more", labels.size() - kShown);
    labels.resize(kShown + 1);
  }
  return wrapped(labels);
}

std::vector<std::string> count_operators(const Network& network) {
  std::map<std::string, int> counts;
  for (const Layer& layer : network.layers) ++counts[layer.type];
  std::vector<std::string> items;
  items.reserve(counts.size());
  for (const auto& [type, count] : counts) items.push_back(fmt::format("{} {}", type, count));
  return wrapped(items);
}

std::vector<std::string> describe_cost(const Survey& found) {
  int64_t parameters = 0;
  for (const auto& [name, weight] : found.model.network.weights) parameters += weight.size();
  std::vector lines{
      fmt::format("{:.2f} million parameters", static_cast<double>(parameters) / 1e6)};
  if (!found.input_shapes) {
    lines.emplace_back("FLOPs depend on the input's size: give --size");
    return lines;
  }
  const Lowered lowered = lower(found.detector.network, *found.input_shapes);
  lines.push_back(fmt::format("{:.3f} GFLOPs for {}", count_flops(lowered.graph) / 1e9,
                              fmt::join(*found.input_shapes, ", ")));
  if (lowered.interpreted) {
    lines.push_back(
        fmt::format("as bare tensors, the last {} layers run on the reference kernels: "
                    "their shapes depend on data",
                    lowered.interpreted->layers.size()));
  }
  return lines;
}

std::vector<std::string> describe_backends_for(OpenedModel opened) {
  opened.config.options.device.clear();
  return describe_backends(opened, [opened](std::string_view backend) mutable {
    opened.config.options.backend = backend;
    return check_opened(opened).reason;
  });
}

void write_config(const fs::path& path, const OpenedModel& opened, const Survey& found) {
  const Config& config = opened.config;
  require(!config.clustering, ErrorCode::kInvalidArgument,
          "a Besra config file cannot say all that a DeepStream one does. Go on using that, or "
          "inspect its model, {}",
          config.model.string());
  const Model* completed = found.head_problem.empty() ? &found.model : nullptr;
  const std::string draft = draft_config(config, completed, path.parent_path());
  // Another draft holds the flags that the user worked out.
  guard_outputs(opened).check(path, [&](const Bytes& old) { return old.text() == draft; });
  write_file(path, bytes_of(draft));
}

}  // namespace

ExitStatus inspect(const Arguments& arguments) {
  const OpenedModel opened = open_model(arguments.model, arguments.options);
  const Config& config = opened.config;
  const Survey found = survey(for_description(opened), config.options, kTypicalPhoto);
  if (!arguments.config_file.empty()) write_config(arguments.config_file, opened, found);
  if (arguments.graph) {
    Survey drawn = found;
    drawn.model = found.detector;
    print(with_context(arguments.model.string(),
                       [&] { return describe_graph(drawn, kTypicalPhoto); }));
    return kSuccess;
  }
  const Model& model = found.model;
  const std::vector<Explained> settings = explain(model, config.options);
  if (arguments.format == Format::kJson) {
    print(as_json(found, settings));
    return kSuccess;
  }
  print_section("Model", {fmt::format("{} ({})", arguments.model.string(), model.format)});
  print_section("Inputs", describe(model.network.inputs));
  print_section("Outputs", describe(model.network.outputs));
  print_section("Operators", count_operators(model.network));
  // A network that cannot be lowered fails here, after what could be said about it.
  print_section("Cost", with_context(arguments.model.string(), [&] {
                  check_operators(model.network);
                  return describe_cost(found);
                }));
  if (found.head_problem.empty()) {
    const auto [crop, preprocess] = opened.image_options(model);
    print_section("Pre-processing", describe(overridden(*model.preprocess, preprocess)));
    if (crop) {
      print_section("Crop", {fmt::format("{}x{} at {}, {}", crop->width, crop->height, crop->left,
                                         crop->top)});
    }
    print_section("Head", describe(model.head, takes_prompts(model)));
    print_section("Labels", describe_labels(model.labels));
  } else {
    const std::vector<std::string_view> lines = split_lines(found.head_problem);
    print_section("Head", {lines.begin(), lines.end()});
  }
  if (!model.allowed.batches.empty())
    print_section("Batches", {besra::describe(model.allowed.batches)});
  if (!model.allowed.sizes.empty()) print_section("Sizes", {besra::describe(model.allowed.sizes)});
  print_section("Options", describe(config));
  print_section("Evidence", describe_evidence(settings));
  print_section("Notes", model.notes);
  print_section("Back ends", describe_backends_for(opened));
  return kSuccess;
}

}  // namespace besra::cli
