#include "arguments.hpp"

#include <CLI/CLI.hpp>

#include "besra/version.hpp"
#include "commands.hpp"
#include "core/limits.hpp"

namespace besra::cli {
namespace {

template <class T>
using Choices = std::vector<std::pair<std::string, T>>;

/// A flag whose value is one of a few words. `Target` is T, or an optional T.
template <class T, class Target>
CLI::Option* add_choice(CLI::App& app, const std::string& flag, Target& target,
                        const Choices<T>& choices, const std::string& help) {
  std::vector<std::string> words;
  for (const auto& choice : choices) words.push_back(choice.first);
  const auto choose = [&target, choices](const std::string& word) {
    target = std::ranges::find(choices, word, &std::pair<std::string, T>::first)->second;
  };
  return app.add_option_function<std::string>(flag, choose, help)
      ->transform(CLI::IsMember(words, CLI::ignore_case))
      ->type_name("");
}

/// A flag whose value is a few numbers with `separator` between them.
template <class T, class Apply>
CLI::Option* add_numbers(CLI::App& app, const std::string& flag, const std::string& form,
                         char separator, const std::vector<std::size_t>& counts, Apply apply,
                         const std::string& help) {
  const auto parse = [=](const std::string& text) {
    std::vector<T> numbers;
    bool valid = true;
    for (const std::string& word : CLI::detail::split(CLI::detail::to_lower(text), separator)) {
      valid &= CLI::detail::lexical_cast(CLI::detail::trim_copy(word), numbers.emplace_back());
    }
    if (!valid || (!counts.empty() && std::ranges::count(counts, numbers.size()) == 0)) {
      throw CLI::ValidationError(flag, "expected " + form + ", not '" + text + "'");
    }
    apply(numbers);
  };
  return app.add_option_function<std::string>(flag, parse, help)->type_name(form);
}

CLI::Option* add_triple(CLI::App& app, const std::string& flag,
                        std::optional<std::array<float, 3>>& target, const std::string& help) {
  const auto apply = [&target](const std::vector<float>& n) {
    target = {n.front(), n[n.size() / 2], n.back()};
  };
  return add_numbers<float>(app, flag, "A,B,C", ',', {1, 3}, apply, help);
}

void add_device_flags(CLI::App& app, Options& options) {
  app.option_defaults()->group("Where to run");
  app.add_option("--device", options.device, "cpu (the default), cuda or cuda:N");
  app.add_option("--backend", options.backend, "'reference' for the slow, plain kernels");
  add_choice<Precision>(app, "--precision", options.precision,
                        {{"fp32", Precision::kFp32}, {"fp16", Precision::kFp16}},
                        "Default: fp32 on a CPU, fp16 on a GPU");
  app.add_option("--threads", options.threads, "Default: all the cores that the process may use")
      ->check(CLI::Range(0, limits::kThreads));
  const auto set_batch = [&options](const std::vector<int>& n) {
    options.batch = {n.size() == 1 ? 1 : n.front(), n[n.size() / 2], n.back()};
  };
  add_numbers<int>(app, "--batch", "N|MIN,OPT,MAX", ',', {1, 3}, set_batch, "Images at a time");
}

void add_preprocess_flags(CLI::App& app, PreprocessOptions& options) {
  app.option_defaults()->group("Pre-processing (each defaults to the model's own)");
  const auto set_size = [&options](const std::vector<int>& n) {
    options.size = {n.front(), n.back()};
  };
  add_numbers<int>(app, "--size", "WxH", 'x', {1, 2}, set_size, "The network's input size");
  add_choice<ResizeMode>(app, "--resize", options.resize,
                         {{"letterbox", ResizeMode::kLetterbox},
                          {"top-left", ResizeMode::kTopLeft},
                          {"stretch", ResizeMode::kStretch}},
                         "How the image is fitted to that size");
  add_choice<Interpolation>(app, "--interpolation", options.interpolation,
                            {{"bilinear", Interpolation::kBilinear},
                             {"bicubic", Interpolation::kBicubic},
                             {"nearest", Interpolation::kNearest},
                             {"antialias", Interpolation::kAntialias}},
                            "The first three as in OpenCV, the last as Pillow's bilinear");
  app.add_option("--pad-value", options.pad_value, "The padding's pixel value, from 0 to 255");
  add_choice<ColorOrder>(app, "--color", options.color,
                         {{"rgb", ColorOrder::kRgb}, {"bgr", ColorOrder::kBgr}},
                         "The order of the network's channels");
  add_triple(app, "--mean", options.mean, "The input is (pixel - mean) / std...");
  add_triple(app, "--std", options.std, "...on pixels from 0 to 255");
}

void add_head_flags(CLI::App& app, Options& options) {
  app.option_defaults()->group("Post-processing (each defaults to the model's own)");
  app.add_option("--head", options.head, "The model's family, where it cannot be told")
      ->type_name("NAME");
  app.add_option("--labels", options.labels, "Class names, one a line")->type_name("FILE");
}

void add_selection_flags(CLI::App& app, DetectOptions& selection) {
  app.add_option("--score", selection.score, "Keeps boxes that score above this")
      ->check(CLI::Range(0.0, 1.0));
  app.add_option("--iou", selection.iou, "Drops boxes that overlap a better one by more")
      ->check(CLI::Range(0.0, 1.0));
  app.add_option("--top-k", selection.top_k, "How many boxes enter NMS; 0 for all");
  app.add_option("--max-detections", selection.max_detections, "How many leave it; 0 for all");
  const auto set_classes = [&selection](const std::vector<int>& ids) { selection.classes = ids; };
  add_numbers<int>(app, "--classes", "ID,ID,...", ',', {}, set_classes, "Keeps only these classes");
  add_choice<NmsMode>(
      app, "--nms", selection.nms,
      {{"class", NmsMode::kClass}, {"agnostic", NmsMode::kAgnostic}, {"none", NmsMode::kNone}},
      "Which boxes compete");
  app.add_flag("--multi-label", selection.multi_label, "Reports every class of a box that passes");
}

CLI::App& add_command(CLI::App& app, Arguments& arguments, const std::string& name,
                      ExitStatus (*function)(const Arguments&), const std::string& help) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.callback([&arguments, function] { arguments.command = function; });
  command.add_option("MODEL", arguments.model, "A model or config file, or hf:OWNER/NAME")
      ->required()
      ->type_name("");
  command.add_option("--weights", arguments.options.weights, "The second file of a two-file model")
      ->type_name("FILE");
  return command;
}

void add_detect(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "detect", detect, "Finds objects in images");
  command.add_option("INPUT", arguments.inputs, "Images, or folders of them")
      ->required()
      ->type_name("");
  add_choice<Format>(command, "--format", arguments.format,
                     {{"table", Format::kTable},
                      {"jsonl", Format::kJsonLines},
                      {"coco", Format::kCoco},
                      {"yolo", Format::kYolo}},
                     "Default: table");
  command.add_option("--draw", arguments.draw_folder, "Writes each image here, with its boxes")
      ->type_name("DIR");
  command
      .add_option("--output-dir", arguments.output_folder, "With --format yolo: a .txt an image")
      ->type_name("DIR");
  add_device_flags(command, arguments.options);
  add_preprocess_flags(command, arguments.options.preprocess);
  add_head_flags(command, arguments.options);
  add_selection_flags(command, arguments.selection);
}

void add_run(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "run", run, "Runs the bare network on tensors");
  command.add_option("--input", arguments.inputs, "One for each input: in order, or by name")
      ->type_name("[NAME=]X.npy");
  command
      .add_option("--output-dir", arguments.output_folder, "Gets 0.npy, 1.npy... in output order")
      ->required()
      ->type_name("DIR");
  add_device_flags(command, arguments.options);
}

void add_report_format(CLI::App& command, Arguments& arguments) {
  add_choice<Format>(command, "--format", arguments.format,
                     {{"table", Format::kTable}, {"json", Format::kJson}}, "Default: table");
}

void add_inspect(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_command(app, arguments, "inspect", inspect, "Says what a model is, and what is assumed");
  add_preprocess_flags(command, arguments.options.preprocess);
  add_head_flags(command, arguments.options);
}

void add_bench(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "bench", bench, "Times a model");
  add_report_format(command, arguments);
  command.add_option("--image", arguments.image, "Default: a made-up 1920x1080 picture")
      ->type_name("FILE");
  command.add_option("--runs", arguments.runs, "Default: as many as fit in two seconds")
      ->check(CLI::Range(1, 1'000'000));
  command.add_flag("--profile", arguments.profile, "Also times each layer");
  add_device_flags(command, arguments.options);
  add_preprocess_flags(command, arguments.options.preprocess);
  add_head_flags(command, arguments.options);
  add_selection_flags(command, arguments.selection);
}

}  // namespace

std::variant<Arguments, ExitStatus> parse_arguments(int count, char** words) {
  Arguments arguments;
  CLI::App app("Besra runs object detectors: a model and images in, boxes out.", "besra");
  app.set_version_flag("--version", "besra " + std::string(version()));
  app.require_subcommand(0, 1);
  for (const auto add : {add_detect, add_run, add_inspect, add_bench}) add(app, arguments);
  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kSuccess : kWrongUsage;
  }
  if (arguments.command != nullptr) return arguments;
  std::cerr << app.help();
  return kWrongUsage;
}

}  // namespace besra::cli
