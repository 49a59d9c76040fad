#include <map>

#include "backends/registry/other_runtime.hpp"
#include "backends/registry/registry.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "detect/allowed_shapes.hpp"
#include "formats/open.hpp"
#include "lower/lower.hpp"
#include "runtime/compatibility.hpp"
#include "runtime/hand_over.hpp"
#include "runtime/stand_ins.hpp"
#include "survey.hpp"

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
  constexpr std::array kInterpolation = {"bilinear", "bicubic", "nearest", "antialias"};
  std::string geometry = p.size == Size{} ? fmt::format("short side {}, long side at most {}",
                                                        p.short_side, p.long_side_limit)
                                          : fmt::format("{}x{}, {}", p.size.width, p.size.height,
                                                        kResize[static_cast<int>(p.resize)]);
  if (p.size != Size{} && p.resize != ResizeMode::kStretch) {
    geometry += fmt::format(", padded with {:g}", fmt::join(p.pad, ","));
  }
  const char* color = p.color == ColorOrder::kRgb ? "rgb" : "bgr";
  return {fmt::format("{}, {}", geometry, kInterpolation[static_cast<int>(p.interpolation)]),
          fmt::format("{}, mean {:g}, std {:g}", p.channels == 1 ? "grey" : color,
                      fmt::join(p.mean, ","), fmt::join(p.std, ","))};
}

std::vector<std::string> describe(const Head& head) {
  constexpr std::array kNms = {"class", "agnostic", "none"};
  const Selection& s = head.defaults;
  const auto limit = [](int count) { return count == 0 ? "all" : std::to_string(count); };
  return {
      fmt::format("{}, {} {}", head.family, head.classes, head.classes == 1 ? "class" : "classes"),
      fmt::format("score {:g}, iou {:g}, nms {}, top-k {}, max-detections {}", s.score, s.iou,
                  kNms[static_cast<int>(s.nms)], limit(s.top_k), limit(s.max_detections))};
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
  const Lowered lowered = lower(found.model.network, *found.input_shapes);
  lines.push_back(fmt::format("{:.3f} GFLOPs for {}", count_flops(lowered.graph) / 1e9,
                              fmt::join(*found.input_shapes, ", ")));
  if (lowered.tail) {
    lines.push_back(
        fmt::format("as bare tensors, the last {} layers run on the reference kernels: "
                    "their shapes depend on data",
                    lowered.tail->layers.size()));
  }
  return lines;
}

/// `obstacle` is what keeps Besra's own back ends from the model, if anything.
std::vector<std::string> describe_backends(OpenedModel opened, const std::string& obstacle) {
  std::vector<std::string> lines;
  for (const BackendStatus& status : list_backends()) {
    const char* verdict = !status.available  ? "unavailable: "
                          : obstacle.empty() ? ""
                                             : "cannot run it: ";
    lines.push_back(fmt::format("{}: {}{}", status.flags, verdict,
                                status.available && !obstacle.empty() ? obstacle : status.detail));
  }
  Options& options = opened.config.options;
  options.device.clear();
  for (const std::string_view name : kOtherRuntimes) {
    options.backend = name;
    std::string verdict;
    try {
      verdict = OtherRuntime(options).describe();
      if (const Compatibility found = check_opened(opened); !found.runs)
        verdict = "cannot run it: " + found.reason;
    } catch (const Error& error) {
      verdict = fmt::format("unavailable: {}", error.what());
    }
    lines.push_back(fmt::format("--backend {}: {}", name, verdict));
  }
  return lines;
}

/// The model with ONNX Runtime's stand-ins for what Besra lacks, or else as it is.
Model with_stand_ins(OpenedModel opened) {
  opened.config.options.backend = kOnnxRuntime;
  opened.config.options.device.clear();
  try {
    choose_runtime(opened);
  } catch (const Error& error) {
    log_at(LogLevel::kDebug, "{}", error.what());  // The list of back ends says it.
  }
  return std::move(opened.model);
}

void write_config(const fs::path& path, const Config& config, const Survey& found) {
  require(!config.clustering, ErrorCode::kInvalidArgument,
          "a Besra config file cannot say all that a DeepStream one does. Go on using that, or "
          "inspect its model, {}",
          config.model.string());
  std::error_code ignored;
  require(!fs::exists(path, ignored), ErrorCode::kIo,
          "{}: exists already; name a new file, or remove it", path.string());
  const Model* completed = found.head_problem.empty() ? &found.model : nullptr;
  write_file(path, bytes_of(draft_config(config, completed, path.parent_path())));
}

}  // namespace

ExitStatus inspect(const Arguments& arguments) {
  const OpenedModel opened = open_model(arguments.model, arguments.options);
  const Config& config = opened.config;
  const std::string obstacle = find_obstacle(opened.model, config.options);
  const Survey found = survey(obstacle.empty() ? opened.model : with_stand_ins(opened),
                              config.options, kTypicalPhoto);
  const Model& model = found.model;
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
    print_section("Head", describe(model.head));
    print_section("Labels", describe_labels(model.labels));
  } else {
    const std::vector<std::string_view> lines = split_lines(found.head_problem);
    print_section("Head", {lines.begin(), lines.end()});
  }
  if (!model.allowed.batches.empty())
    print_section("Batches", {besra::describe(model.allowed.batches)});
  if (!model.allowed.sizes.empty()) print_section("Sizes", {besra::describe(model.allowed.sizes)});
  print_section("Notes", model.notes);
  print_section("Back ends", describe_backends(opened, obstacle));
  if (!arguments.config_file.empty()) write_config(arguments.config_file, config, found);
  return kSuccess;
}

}  // namespace besra::cli
