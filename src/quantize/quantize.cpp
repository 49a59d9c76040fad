#include "quantize/quantize.hpp"

#include "core/log.hpp"
#include "core/text.hpp"
#include "heads/first_image.hpp"
#include "heads/heads.hpp"
#include "heads/inputs.hpp"
#include "lower/lower.hpp"
#include "passes/passes.hpp"
#include "quantize/insert.hpp"
#include "quantize/ranges.hpp"
#include "quantize/samples.hpp"
#include "quantize/tie.hpp"
#include "quantize/zero_points.hpp"
#include "text/text_model.hpp"

namespace besra {
namespace {

using namespace quantize;
using Chosen = std::vector<const Convolution*>;

constexpr std::size_t kSearchImages = 16;
constexpr std::size_t kReportImages = 64;
constexpr std::size_t kCheckImages = 32;
/// In Movement::loss(): layers go back to float down to the first, and the second draws a warning.
constexpr double kAcceptableLoss = 0.0005;
constexpr double kFarLoss = 0.01;
/// Of the targets' arithmetic. More in float would leave little reason for INT8.
constexpr double kMostFloatShare = 0.25;

double flops_of(const Chosen& chosen) {
  double total = 0;
  for (const auto* conv : chosen) total += conv->flops;
  return total;
}

class Quantizer {
 public:
  Quantizer(const Model& model, const InputOptions& fixed, std::vector<fs::path> images,
            const ImageOptions& reading, Backend& backend, int threads)
      : model_(model),
        images_(std::move(images)),
        pool_(threads),
        runner_(*model.preprocess, fixed, reading, backend, pool_),
        targets_(find_targets(
            model.network,
            lowered(
                place(overridden(*model.preprocess, fixed.preprocess), Size{640, 480}).input))) {
    require(!targets_.convolutions.empty(), ErrorCode::kUnsupported,
            "the network has no convolution that INT8 would speed up");
  }

  Table measure(CalibrationMethod method) {
    Table table;
    NegativeRanges negative_ranges;
    for (const auto& entry : find_ranges(images_, method != CalibrationMethod::kMinMax)) {
      const auto& [name, finder] = entry;
      negative_ranges[name] = finder.negative_ranges();
      table.scales[name] =
          with_context(printable(name), [&] { return entry.second.scales(method); });
    }
    choose_zero_points(targets_, negative_ranges, table);
    measure_drifts(table);
    return table;
  }

  /// What a table without a tie is held against; nothing without images.
  Measured sample_ranges() {
    return images_.empty() ? Measured{} : find_ranges(some_of(images_, kCheckImages), true);
  }

  /// Gives a table from a file a scale for each channel, and drops what is of no use.
  Table fitted(const Table& given) const {
    Table table{.float_layers = given.float_layers, .zeros = given.zeros};
    for (const auto& [name, stored] : targets_.stored) {
      const auto found = given.scales.find(name);
      if (found == given.scales.end()) continue;
      std::vector<float> scales = found->second;
      require(scales.size() == 1 || std::ssize(scales) == stored.channels,
              "it has {} channels for '{}', and the model {}", scales.size(), printable(name),
              stored.channels);
      scales.resize(stored.channels, scales[0]);
      if (std::isnormal(std::ranges::min(scales))) table.scales[name] = std::move(scales);
      if (const auto drifts = given.drifts.find(name); drifts != given.drifts.end()) {
        require(std::ssize(drifts->second) == stored.channels,
                "it has {} drifts for '{}', and the model {} channels", drifts->second.size(),
                printable(name), stored.channels);
        table.drifts.insert(*drifts);
      }
    }
    require(!chosen_by(table).empty(),
            "it has none of the model's values, such as '{}': it is another model's or another "
            "importer's, so calibrate again",
            printable(targets_.stored.begin()->first));
    for (const std::string& name : table.float_layers) {
      require(std::ranges::count(targets_.convolutions, name, &Convolution::name) > 0,
              "it keeps '{}' in float, which is the output of no convolution that INT8 would take",
              printable(name));
    }
    if (const std::size_t missing = targets_.stored.size() - table.scales.size(); missing > 0) {
      warn("the calibration table lacks {} of {} values, whose layers stay in float", missing,
           targets_.stored.size());
    }
    return table;
  }

  /// Tries each layer alone, and keeps in float those that hurt most for what they cost.
  void choose_float_layers(Table& table) const {
    const std::vector<fs::path> images = some_of(images_, kSearchImages);
    const std::vector<ImageDetections> expected = runner_.detect(images, model_);
    const auto loss_of = [&](const Chosen& some) {
      return compare(images, expected, quantized(some, table)).loss();
    };
    Chosen chosen = chosen_by(table);
    const double whole = loss_of(chosen);
    if (whole <= kAcceptableLoss) return;

    log_at(LogLevel::kInfo, "trying {} layers for those that INT8 hurts", chosen.size());
    std::map<const Convolution*, double> losses;
    double sum = 0;
    for (const auto* conv : chosen) sum += losses[conv] = loss_of({conv});
    // A layer takes time to move its data, however little it computes.
    const double all_flops = flops_of(chosen);
    const double overhead = all_flops / static_cast<double>(chosen.size());
    std::ranges::stable_sort(chosen, std::greater(), [&](const auto* conv) {
      return losses[conv] / (conv->flops + overhead);
    });
    double room = kMostFloatShare * all_flops;
    double left = sum;
    for (const auto* conv : chosen) {
      if (whole * left <= kAcceptableLoss * sum || conv->flops > room) continue;
      table.float_layers.insert(conv->name);
      room -= conv->flops;
      left -= losses[conv];
    }
  }

  Model finish(const Table& table) const {
    const Chosen chosen = chosen_by(table);
    Model result = quantized(chosen, table);
    double all_flops = 0;
    for (const auto& conv : targets_.convolutions) all_flops += conv.flops;
    log_at(LogLevel::kInfo, "INT8: {} of {} layers, with {:.0f}% of their arithmetic",
           chosen.size(), targets_.convolutions.size(), 100 * flops_of(chosen) / all_flops);
    if (images_.empty()) {
      log_at(LogLevel::kInfo, "without calibration images, the detections were not compared");
    } else {
      report(result);
    }
    return result;
  }

 private:
  Measured find_ranges(const std::vector<fs::path>& images, bool needs_histograms) {
    Measured measured;
    std::vector<RangeFinder*> finders;
    finders.reserve(targets_.stored.size());
    for (const auto& [name, stored] : targets_.stored)
      finders.push_back(&measured.emplace(name, stored.channels).first->second);
    for (const auto pass : {&RangeFinder::find_peaks, &RangeFinder::count}) {
      visit_stored(images,
                   [&](int64_t i, std::span<const float> values) { (finders[i]->*pass)(values); });
      if (!needs_histograms) break;
    }
    return measured;
  }

  void measure_drifts(Table& table) {
    std::vector<DriftFinder> finders;
    finders.reserve(table.scales.size());
    for (const auto& [name, scales] : table.scales)
      finders.emplace_back(scales, table.zero_of(name));
    visit_stored(images_,
                 [&](int64_t i, std::span<const float> values) { finders[i].add(values); });
    auto finder = finders.begin();
    for (const auto& [name, scales] : table.scales) table.drifts[name] = finder++->drifts();
  }

  /// Shows `visit` each stored value of each image, with its place in the order of their names.
  void visit_stored(const std::vector<fs::path>& images,
                    const std::function<void(int64_t, std::span<const float>)>& visit) {
    const auto visit_all = [&](const auto&, std::span<const Tensor> values, const auto&) {
      pool_.parallel_for(std::ssize(values),
                         [&](int64_t i, int) { visit(i, values[i].values<float>()); });
    };
    runner_.run(images, [&](Size size) { return exposing_stored(size); }, visit_all);
  }

  Graph lowered(Size size) const { return heads::lower_for_one_image(model_, size).graph; }

  /// A graph whose outputs are the stored values, with their channels last.
  DetectionGraph exposing_stored(Size size) const {
    Graph graph = lowered(size);
    std::map<std::string, ValueId> ids;
    for (ValueId id = 0; id < std::ssize(graph.values()); ++id) ids[graph.value(id).name] = id;
    std::vector<ValueId> outputs;
    for (const auto& [name, stored] : targets_.stored) {
      require(ids.contains(name), ErrorCode::kUnsupported,
              "at {}x{} the network has other layers: calibrate at one --size", size.width,
              size.height);
      op::Transpose last{{0, 1, 2, 3}};
      std::rotate(last.order.begin() + stored.axis, last.order.begin() + stored.axis + 1,
                  last.order.end());
      outputs.push_back(graph.add(last, {ids[name]}));
    }
    graph.set_outputs(std::move(outputs));
    return {optimize(heads::with_pixel_input(graph, heads::image_input(model_))),
            model_.input_roles,
            *model_.preprocess,
            size,
            {},
            text_values_of(model_)};
  }

  Chosen chosen_by(const Table& table) const {
    const auto has_scale = [&](const Channel& from) { return table.scales.contains(from.stored); };
    Chosen chosen;
    for (const auto& conv : targets_.convolutions) {
      if (!table.float_layers.contains(conv.name) &&
          std::ranges::all_of(conv.channels, has_scale)) {
        chosen.push_back(&conv);
      }
    }
    return chosen;
  }

  Model quantized(const Chosen& chosen, const Table& table) const {
    Model result = model_;
    result.network = with_quantization(model_.network, targets_, chosen, table);
    return result;
  }

  Movement compare(const std::vector<fs::path>& images,
                   const std::vector<ImageDetections>& expected, const Model& model) const {
    const std::vector<ImageDetections> actual = runner_.detect(images, model);
    Movement movement;
    for (std::size_t i = 0; i < actual.size(); ++i) movement.add(expected[i], actual[i]);
    return movement;
  }

  void report(const Model& result) const {
    const std::vector<fs::path> images = some_of(images_, kReportImages);
    const Movement moved = compare(images, runner_.detect(images, model_), result);
    if (moved.objects() == 0) {
      return warn(
          "the model finds nothing in the calibration images, so INT8 may be far off on "
          "pictures of its objects");
    }
    const std::string figures = fmt::format(
        "on {} images, scores moved by {:.3f} and boxes overlap FP32's by {:.3f}, on average",
        images.size(), moved.mean_score_change(), moved.mean_overlap());
    if (moved.loss() <= kFarLoss) return log_message(LogLevel::kInfo, figures);
    warn("INT8 moved the detections far: {}. Check the engine with `besra eval`", figures);
  }

  const Model& model_;
  std::vector<fs::path> images_;
  ThreadPool pool_;
  SampleRunner runner_;
  Targets targets_;
};

/// Throws unless a table of Besra's own, which does not fit because of `cause`, may be made again.
void check_replaceable(const Table& table, const Tie& tie, std::string_view cause,
                       bool has_images) {
  require(has_images, "{}. Give --calibration to make it again", cause);
  require(tie.content == content_of(table),
          "{}, and has been edited since. To calibrate again, name a new --calibration-table, and "
          "copy its #float lines there",
          cause);
}

}  // namespace

bool is_quantized(const Network& network) {
  return std::ranges::any_of(network.layers, [&](const Layer& layer) {
    if (layer.type == "DequantizeLinear") {
      return !layer.inputs.empty() && !network.weights.contains(layer.inputs[0]);
    }
    return layer.type.starts_with("QLinear") || layer.type.starts_with("DynamicQuantize") ||
           layer.type.ends_with("Integer") || layer.type == "QuantizeLinear";
  });
}

void check_precision(const Network& network, Precision precision) {
  require(precision != Precision::kInt8 || is_quantized(network), ErrorCode::kInvalidArgument,
          "int8 needs a quantised model: make one with `besra build --precision int8 "
          "--calibration FOLDER`, or give another --precision");
}

void quantize_model(Model& model, const InputOptions& fixed, const Calibration& calibration,
                    const ImageOptions& reading, Backend& backend, int threads) {
  const fs::path& path = calibration.table;
  const bool has_table = !path.empty() && fs::exists(path);
  require(has_table || !calibration.images.empty(), ErrorCode::kInvalidArgument,
          "INT8 needs pictures to calibrate on (--calibration){}",
          path.empty() ? ", or a --calibration-table" : ", as there is no " + path.string());
  std::optional<Table> given;
  if (has_table) {
    const std::string text = read_text(path);
    given = with_context(path.string(), [&] { return parse_table(text); });
  }
  const std::optional<Tie> found = given ? given->tie : std::nullopt;
  Tie tie = tie_to(model.network, overridden(*model.preprocess, fixed.preprocess),
                   calibration.method.value_or(found.value_or(Tie{}).method));
  if (const std::string cause = found ? mismatch(*found, tie) : "";
      given && found && !cause.empty()) {
    with_context(path.string(),
                 [&] { check_replaceable(*given, *found, cause, !calibration.images.empty()); });
    log_at(LogLevel::kInfo, "{} {}, so it is made again", printable(path.string()), cause);
    given.reset();
  }
  std::optional<AtomicFile> file;  // First, so that a wrong path does not cost a calibration.
  if (!given && !path.empty()) file.emplace(path);

  Quantizer quantizer(model, fixed, calibration.images, reading, backend, threads);
  Table table;
  if (given) {
    table = with_context(path.string(), [&] { return quantizer.fitted(*given); });
    if (!found) {
      const Measured measured = quantizer.sample_ranges();
      with_context(path.string(), [&] { check_untied(*given, calibration.method, measured); });
    }
    if (!found && calibration.images.empty()) {
      warn(
          "{} does not say which weights it was made from. Give --calibration to check it against "
          "these",
          printable(path.string()));
    }
    log_at(LogLevel::kInfo, "the ranges are those of {}", printable(path.string()));
  } else {
    table = quantizer.measure(tie.method);
  }
  if (!given || (!given->is_own() && !calibration.images.empty()))
    quantizer.choose_float_layers(table);
  Model result = quantizer.finish(table);
  if (file) {
    tie.content = content_of(table);
    table.tie = tie;
    file->write(bytes_of(format_table(table, tie.method)));
    file->commit();
  }
  model = std::move(result);
}

}  // namespace besra
