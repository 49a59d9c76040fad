#include "arguments.hpp"

#include <CLI/CLI.hpp>

#include "besra/error.hpp"
#include "besra/version.hpp"
#include "commands.hpp"
#include "formats/config/settings.hpp"

namespace besra::cli {
namespace {

using enum Setting::Group;

void add_format(CLI::App& command, Arguments& arguments,
                const std::vector<std::pair<std::string, Format>>& formats) {
  std::vector<std::string> words;
  words.reserve(formats.size());
  for (const auto& format : formats) words.push_back(format.first);
  const auto choose = [&arguments, formats](const std::string& word) {
    arguments.format =
        std::ranges::find(formats, word, &std::pair<std::string, Format>::first)->second;
  };
  command.add_option_function<std::string>("--format", choose, "Default: table")
      ->transform(CLI::IsMember(words, CLI::ignore_case))
      ->type_name("");
}

const char* title_of(Setting::Group group) {
  if (group == kPreprocess) return "Pre-processing (each defaults to the model's own)";
  if (group == kDevice) return "Where to run";
  return group == kModel ? "Options" : "Post-processing (each defaults to the model's own)";
}

/// The flags that a config file can stand in for.
void add_settings(CLI::App& command, Arguments& arguments,
                  std::initializer_list<Setting::Group> groups) {
  for (const Setting& setting : settings_of(arguments.options, arguments.selection)) {
    if (std::ranges::count(groups, setting.group) == 0) continue;
    const std::string flag = "--" + setting.name;
    const auto read = [flag, field = setting.field](const std::string& text) {
      try {
        field.read(text);
      } catch (const Error& error) {
        throw CLI::ValidationError(flag, error.what());
      }
    };
    CLI::Option* option = setting.field.form.empty()
                              ? command.add_flag_callback(
                                    flag, [read] { read("true"); }, setting.help)
                              : command.add_option_function<std::string>(flag, read, setting.help);
    option->type_name(setting.field.form)->group(title_of(setting.group));
  }
}

CLI::App& add_command(CLI::App& app, Arguments& arguments, const std::string& name,
                      ExitStatus (*function)(const Arguments&), const std::string& help) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.callback([&arguments, function] { arguments.command = function; });
  command.add_option("MODEL", arguments.model, "A model or config file, or hf:OWNER/NAME")
      ->required()
      ->type_name("");
  add_settings(command, arguments, {kModel});
  return command;
}

void add_detect(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "detect", detect, "Finds objects in images");
  command.add_option("INPUT", arguments.inputs, "Images, or folders of them")
      ->required()
      ->type_name("");
  add_format(command, arguments,
             {{"table", Format::kTable},
              {"jsonl", Format::kJsonLines},
              {"coco", Format::kCoco},
              {"yolo", Format::kYolo}});
  command.add_option("--draw", arguments.draw_folder, "Writes each image here, with its boxes")
      ->type_name("DIR");
  command
      .add_option("--output-dir", arguments.output_folder, "With --format yolo: a .txt an image")
      ->type_name("DIR");
  add_settings(command, arguments, {kDevice, kPreprocess, kHead, kSelection});
}

void add_run(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "run", run, "Runs the bare network on tensors");
  command.add_option("--input", arguments.inputs, "One for each input: in order, or by name")
      ->type_name("[NAME=]X.npy");
  command
      .add_option("--output-dir", arguments.output_folder, "Gets 0.npy, 1.npy... in output order")
      ->required()
      ->type_name("DIR");
  add_settings(command, arguments, {kDevice});
}

void add_report_format(CLI::App& command, Arguments& arguments) {
  add_format(command, arguments, {{"table", Format::kTable}, {"json", Format::kJson}});
}

void add_inspect(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_command(app, arguments, "inspect", inspect, "Says what a model is, and what is assumed");
  command
      .add_option("--write-config", arguments.config_file,
                  "Writes what was found, and these flags, as a new config file")
      ->type_name("FILE");
  add_settings(command, arguments, {kPreprocess, kHead});
}

void add_bench(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "bench", bench, "Times a model");
  add_report_format(command, arguments);
  command.add_option("--image", arguments.image, "Default: a made-up 1920x1080 picture")
      ->type_name("FILE");
  command.add_option("--runs", arguments.runs, "Default: as many as fit in two seconds")
      ->check(CLI::Range(1, 1'000'000));
  command.add_flag("--profile", arguments.profile, "Also times each layer");
  add_settings(command, arguments, {kDevice, kPreprocess, kHead, kSelection});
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
