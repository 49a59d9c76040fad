#include "quantize/quantize.hpp"

#include "core/log.hpp"
#include "core/text.hpp"
#include "heads/first_image.hpp"
#include "heads/heads.hpp"
#include "heads/inputs.hpp"
#include "lower/lower.hpp"
#include "passes/axis_order.hpp"
#include "passes/passes.hpp"
#include "quantize/insert.hpp"
#include "quantize/noise.hpp"
#include "quantize/samples.hpp"
#include "quantize/search.hpp"
#include "quantize/tie.hpp"
#include "quantize/trials.hpp"
#include "quantize/zero_points.hpp"
#include "text/text_model.hpp"

namespace besra {
namespace {

using namespace quantize;

constexpr std::size_t kSearchImages = 16;
constexpr std::size_t kReportImages = 64;
constexpr std::size_t kCheckImages = 32;

Graph lowered(const Model& model, Size size) {
  return heads::lower_for_one_image(model, size).graph;
}

bool has_linear_layers(const Targets& targets) {
  return std::ranges::any_of(targets.layers, &Target::is_linear);
}

class Quantizer {
 public:
  Quantizer(const Model& model, Targets targets, const InputOptions& fixed,
            const std::vector<fs::path>& images, const ImageOptions& reading, Backend& backend,
            int threads)
      : model_(model),
        pool_(threads),
        runner_(*model.preprocess, fixed, reading, backend, pool_),
        images_(runner_.sorted_by_size(images)),
        targets_(std::move(targets)) {}

  Table measure(CalibrationMethod method) {
    find_ranges(images_, method != CalibrationMethod::kMinMax);
    Table table;
    NegativeRanges negative_ranges;
    for (const auto& entry : measured_) {
      const auto& [name, finder] = entry;
      negative_ranges[name] = finder.negative_ranges();
      table.scales[name] =
          with_context(printable(name), [&] { return entry.second.scales(method); });
      for (std::size_t c = 0; c < finder.peaks().size(); ++c)
        table.means[name].push_back(static_cast<float>(finder.moments(c).mean));
    }
    choose_zero_points(targets_, negative_ranges, table);
    measure_drifts(table);
    return table;
  }

  /// What a table without a tie is held against; nothing without images.
  const Measured& sample_ranges() {
    if (!images_.empty()) find_ranges(some_of(images_, kCheckImages), true);
    return measured_;
  }

  /// Gives a table from a file a scale for each channel, and drops what is of no use.
  Table fitted(const Table& given) const {
    Table table{.float_layers = given.float_layers, .zeros = given.zeros};
    for (const auto& [name, stored] : targets_.stored) {
      const auto found = given.scales.find(name);
      // TensorRT gives every value a scale, so one of its tables does not ask for this rounding.
      if (found == given.scales.end() || (stored.is_summed && !given.is_own())) continue;
      std::vector<float> scales = found->second;
      require(scales.size() == 1 || std::ssize(scales) == stored.channels,
              "it has {} channels for '{}', and the model {}", scales.size(), printable(name),
              stored.channels);
      scales.resize(stored.channels, scales[0]);
      if (std::isnormal(std::ranges::min(scales))) table.scales[name] = std::move(scales);
      for (const auto& [member, what] :
           {std::pair(&Table::drifts, "drifts"), {&Table::means, "means"}}) {
        const auto numbers = (given.*member).find(name);
        if (numbers == (given.*member).end()) continue;
        require(std::ssize(numbers->second) == stored.channels,
                "it has {} {} for '{}', and the model {} channels", numbers->second.size(), what,
                printable(name), stored.channels);
        (table.*member).insert(*numbers);
      }
    }
    require(!chosen_by(table).empty(),
            "it has none of the model's values, such as '{}': it is another model's or another "
            "importer's, so calibrate again",
            printable(targets_.stored.begin()->first));
    for (const std::string& name : table.float_layers) {
      require(std::ranges::count(targets_.layers, name, &Target::name) > 0,
              "it keeps '{}' in float, which is the output of no layer that INT8 would take",
              printable(name));
    }
    int needed = 0;
    int missing = 0;
    for (const auto& [name, stored] : targets_.stored) {
      if (stored.is_summed) continue;
      ++needed;
      if (!table.scales.contains(name)) ++missing;
    }
    if (missing > 0) {
      warn("the calibration table lacks {} of {} values, whose layers stay in float", missing,
           needed);
    }
    return table;
  }

  /// After measure() or sample_ranges().
  void keep_harmful_layers_in_float(Table& table) const {
    const std::vector<fs::path> images = some_of(images_, kSearchImages);
    const Trials trials(model_, runner_.at_size_of(images[images.size() / 2]), images);
    const Chosen chosen = chosen_by(table);
    const Search search{
        .loss_of = [&](const Chosen& some) { return trials.loss_of(quantized(some, table)); },
        .noise_of = [&](const Target& layer) { return relative_noise(layer, table, measured_); },
        .trials = affordable_trials(flops_of(chosen) * static_cast<double>(images.size()))};
    for (const Target* layer : choose_float_layers(chosen, search)) {
      table.float_layers.insert(layer->name);
    }
  }

  Model finish(const Table& table) const {
    const Chosen chosen = chosen_by(table);
    Model result = quantized(chosen, table);
    double all_flops = 0;
    for (const Target& layer : targets_.layers) all_flops += layer.flops;
    log_at(LogLevel::kInfo, "INT8: {} of {} layers, with {:.0f}% of their arithmetic",
           chosen.size(), targets_.layers.size(), 100 * flops_of(chosen) / all_flops);
    if (has_linear_layers(targets_)) {
      log_at(LogLevel::kInfo, "among them are {} of {} linear layers",
             std::ranges::count_if(chosen, &Target::is_linear),
             std::ranges::count_if(targets_.layers, &Target::is_linear));
    }
    if (images_.empty()) {
      log_at(LogLevel::kInfo, "without calibration images, the detections were not compared");
    } else {
      report(result);
    }
    return result;
  }

 private:
  void find_ranges(const std::vector<fs::path>& images, bool needs_histograms) {
    std::vector<RangeFinder*> finders;
    finders.reserve(targets_.stored.size());
    for (const auto& [name, stored] : targets_.stored)
      finders.push_back(&measured_.emplace(name, stored.channels).first->second);
    visit_stored(images, [&](int64_t i, auto values) { finders[i]->find_peaks(values); });
    smooth_linear_inputs(targets_, measured_);
    if (needs_histograms)
      visit_stored(images, [&](int64_t i, auto values) { finders[i]->count(values); });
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

  /// A graph whose outputs are the stored values, with their channels last.
  DetectionGraph exposing_stored(Size size) const {
    Graph graph = lowered(model_, size);
    const std::map<std::string, ValueId> ids = ids_by_name(graph);
    std::vector<ValueId> outputs;
    for (const auto& [name, stored] : targets_.stored) {
      require(ids.contains(name), ErrorCode::kUnsupported,
              "at {}x{} the network has other layers: calibrate at one --size", size.width,
              size.height);
      op::Transpose last{identity_order(graph.type(ids.at(name)).rank())};
      std::rotate(last.order.begin() + stored.axis, last.order.begin() + stored.axis + 1,
                  last.order.end());
      outputs.push_back(graph.add(last, {ids.at(name)}));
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
    for (const Target& layer : targets_.layers) {
      if (!table.float_layers.contains(layer.name) &&
          std::ranges::all_of(layer.channels, has_scale)) {
        chosen.push_back(&layer);
      }
    }
    return chosen;
  }

  Model quantized(const Chosen& chosen, const Table& table) const {
    Model result = model_;
    result.network = with_quantization(model_.network, targets_, chosen, table);
    return result;
  }

  void report(const Model& result) const {
    const std::vector<fs::path> images = some_of(images_, kReportImages);
    const std::vector<ImageDetections> expected = runner_.detect(images, model_);
    const std::vector<ImageDetections> actual = runner_.detect(images, result);
    Movement moved;
    for (std::size_t i = 0; i < actual.size(); ++i) moved.add(expected[i], actual[i]);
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
  ThreadPool pool_;
  SampleRunner runner_;
  std::vector<fs::path> images_;
  Targets targets_;
  Measured measured_;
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
  std::optional<Tie> found = given ? given->tie : std::nullopt;
  const Preprocess preprocess = overridden(*model.preprocess, fixed.preprocess);
  Targets targets =
      find_targets(model.network, lowered(model, place(preprocess, Size{640, 480}).input));
  require(!targets.layers.empty(), ErrorCode::kUnsupported,
          "the network has no convolution or linear layer that INT8 would speed up");
  const CalibrationMethod method = calibration.method.value_or(found.value_or(Tie{}).method);
  Tie tie = tie_to(model.network, preprocess, method, has_linear_layers(targets));
  // TensorRT's tables have no scales for channels, which linear layers need, and Besra's of earlier
  // releases are for convolutions alone.
  bool lacks_linear_layers = false;
  if (given && has_linear_layers(targets) && (!found || found->weights != tie.weights)) {
    const Tie narrow = tie_to(model.network, preprocess, method, false);
    lacks_linear_layers = !found || found->weights == narrow.weights;
    if (found && lacks_linear_layers) found->weights = tie.weights;
  }
  if (const std::string cause = found ? mismatch(*found, tie) : "";
      given && found && !cause.empty()) {
    with_context(path.string(),
                 [&] { check_replaceable(*given, *found, cause, !calibration.images.empty()); });
    log_at(LogLevel::kInfo, "{} {}, so it is made again", printable(path.string()), cause);
    given.reset();
  }
  std::optional<AtomicFile> file;  // First, so that a wrong path does not cost a calibration.
  if (!given && !path.empty()) file.emplace(path);

  if (given && lacks_linear_layers) {
    targets = without_linear_layers(std::move(targets));
    require(!targets.layers.empty(),
            "{}: has no scales for the channels of linear layers, and the network has no "
            "convolution that INT8 would speed up. Calibrate again without it",
            printable(path.string()));
    warn(
        "{} is for convolutions alone, so linear layers stay in float. Calibrate again without "
        "it to quantise those too",
        printable(path.string()));
  }

  Quantizer quantizer(model, std::move(targets), fixed, calibration.images, reading, backend,
                      threads);
  Table table;
  if (given) {
    table = with_context(path.string(), [&] { return quantizer.fitted(*given); });
    if (!found) {
      const Measured& measured = quantizer.sample_ranges();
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
    quantizer.keep_harmful_layers_in_float(table);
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
