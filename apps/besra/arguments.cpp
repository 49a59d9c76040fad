#include "arguments.hpp"

#include <CLI/CLI.hpp>

#include "besra/error.hpp"
#include "besra/version.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "core/numbers.hpp"
#include "resolve/settings.hpp"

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
  if (group == kTiling) return "Large images";
  if (group == kVideo || group == kTracker) return "Video";
  if (group == kCalibration) return "With --precision int8";
  if (group == kPictures || group == kFolders || group == kOutputs) return "Files";
  return group == kModel || group == kBuild || group == kServing
             ? "Options"
             : "Post-processing (each defaults to the model's own)";
}

/// Makes the errors of `read` wrong usage.
std::function<void(const std::string&)> as_flag_reader(
    const std::string& flag, const std::function<void(const std::string&)>& read) {
  return [=](const std::string& text) {
    try {
      read(text);
    } catch (const Error& error) {
      throw CLI::ValidationError(flag, error.what());
    }
  };
}

CLI::Option* add_setting(CLI::App& command, const Setting& setting) {
  const std::string flag = "--" + setting.name;
  const auto read = as_flag_reader(flag, setting.field.read);
  CLI::Option* option =
      setting.field.form.empty()
          ? command.add_flag_function(
                flag, [read](std::int64_t on) { read(on > 0 ? "true" : "false"); }, setting.help)
          : command.add_option_function<std::string>(flag, read, setting.help);
  if (setting.field.repeats) option->trigger_on_parse();
  return option->type_name(setting.field.form)->group(title_of(setting.group));
}

/// The flags of these groups.
void add_settings(CLI::App& command, Arguments& arguments,
                  std::initializer_list<Setting::Group> groups) {
  for (const std::vector<Setting>& table :
       {settings_of(arguments.options), private_settings_of(arguments.options),
        settings_of(arguments.build), settings_of(arguments.server.serving)}) {
    for (const Setting& setting : table) {
      if (std::ranges::count(groups, setting.group) > 0) add_setting(command, setting);
    }
  }
}

/// For commands that take no other setting of its group.
void add_prompt(CLI::App& command, Arguments& arguments) {
  for (const Setting& setting : settings_of(arguments.options)) {
    if (setting.name == "prompt") add_setting(command, setting);
  }
}

void add_video(CLI::App& command, Arguments& arguments) {
  CLI::Option* track = command.add_flag("--track", arguments.track, "Gives each object an id")
                           ->group(title_of(kVideo));
  for (const Setting& setting : settings_of(arguments.tracker))
    add_setting(command, setting)->needs(track);
  for (const Setting& setting : settings_of(arguments.video)) {
    add_setting(command, setting)->each([&arguments, name = setting.name](const std::string&) {
      arguments.video_flags.push_back(name);
    });
  }
}

CLI::App& add_command(CLI::App& app, Arguments& arguments, const std::string& name,
                      ExitStatus (*function)(const Arguments&), const std::string& help) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.callback([&arguments, function] { arguments.command = function; });
  command.add_option("MODEL", arguments.model, "A model, engine or config file, or hf:OWNER/NAME")
      ->required()
      ->type_name("");
  add_settings(command, arguments, {kModel});
  return command;
}

void add_detect(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_command(app, arguments, "detect", detect, "Finds objects in images and videos");
  command
      .add_option("INPUT", arguments.inputs,
                  "Images, videos, folders, URLs or cameras; NAME=INPUT names one")
      ->required()
      ->type_name("");
  add_format(command, arguments,
             {{"table", Format::kTable},
              {"jsonl", Format::kJsonLines},
              {"coco", Format::kCoco},
              {"yolo", Format::kYolo}});
  command.add_option("--draw", arguments.draw_folder, "Writes each input here, with its boxes")
      ->type_name("DIR");
  command
      .add_option("--output-dir", arguments.output_folder, "With --format yolo: a .txt an image")
      ->type_name("DIR");
  add_video(command, arguments);
  add_settings(command, arguments,
               {kDevice, kPreprocess, kHead, kSelection, kTiling, kPictures, kFolders, kOutputs});
}

void add_serve(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("serve", "Serves models over HTTP");
  command.callback([&arguments] { arguments.command = serve_models; });
  command
      .add_option("MODEL", arguments.inputs, "Each is named by its file's stem, or as NAME=MODEL")
      ->required()
      ->type_name("");
  ServerArguments& server = arguments.server;
  const auto add_number = [&](const std::string& flag, int least, int most, const auto& set,
                              const std::string& help) {
    const auto read = [=](const std::string& text) { set(parse_number(text, least, most)); };
    command.add_option_function<std::string>(flag, as_flag_reader(flag, read), help)
        ->type_name("N");
  };
  command.add_option("--host", server.host, "Default: 127.0.0.1")->type_name("ADDRESS");
  command
      .add_option("--allow-host", server.allowed_hosts,
                  "A name that a proxy gives as Host or Origin")
      ->type_name("NAME")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_number(
      "--port", 0, 65535, [&server](int n) { server.port = n; },
      "Default: 8000; 0 for any free one");
  const auto token_file = [&server](const std::string& text) {
    server.token_file = parse_key_file(text);
  };
  command
      .add_option_function<std::string>("--token-file", as_flag_reader("--token-file", token_file),
                                        "Holds the bearer token that requests must show")
      ->type_name("FILE");
  add_number(
      "--body-limit-mib", 1, 4096, [&server](std::size_t n) { server.body_limit = n << 20; },
      "Default: 64");
  add_number(
      "--queue-limit", 1, 2000, [&server](int n) { server.queue_limit = n; },
      "Requests that are accepted and not yet answered. Default: 64");
  add_settings(command, arguments,
               {kModel, kServing, kDevice, kPreprocess, kHead, kSelection, kTiling, kPictures});
  command.footer("Here --device may be a list, such as cuda:0,cuda:1.");
}

void add_run(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "run", run, "Runs the bare network on tensors");
  command.add_option("--input", arguments.inputs, "One for each input: in order, or by name")
      ->allow_extra_args(false)
      ->type_name("[NAME=]X.npy");
  command
      .add_option("--output-dir", arguments.output_folder, "Gets 0.npy, 1.npy... in output order")
      ->required()
      ->type_name("DIR");
  add_settings(command, arguments, {kDevice, kOutputs});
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
  command.add_flag("--graph", arguments.graph,
                   "Prints the optimised graph, and why nodes were not fused or lifted");
  add_report_format(command, arguments);
  add_settings(command, arguments, {kPreprocess, kHead, kSelection, kTiling, kPictures, kOutputs});
}

void add_bench(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "bench", bench, "Times a model");
  add_report_format(command, arguments);
  command.add_option("--image", arguments.image, "Default: a made-up 1920x1080 picture")
      ->type_name("FILE");
  command.add_option("--runs", arguments.runs, "Default: as many as fit in two seconds")
      ->check(CLI::Range(1, 1'000'000));
  command.add_flag("--profile", arguments.profile, "Also times each layer");
  add_settings(command, arguments, {kDevice, kPreprocess, kHead, kSelection, kTiling, kPictures});
}

void add_output(CLI::App& command, Arguments& arguments, const std::string& help) {
  command.add_option("-o,--output", arguments.output, help)->required()->type_name("FILE");
}

void add_build(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "build", build,
                                  "Writes an engine file, with these flags as its defaults");
  add_output(command, arguments, "The engine; --key-file encrypts it");
  add_settings(command, arguments,
               {kBuild, kCalibration, kDevice, kPreprocess, kHead, kSelection, kTiling, kPictures,
                kFolders, kOutputs});
}

void add_export(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "export", export_model,
                                  "Writes an ONNX file, with these flags as its defaults");
  add_output(command, arguments, "The ONNX file; --key-file encrypts it");
  ExportOptions& with = arguments.additions;
  command.add_flag("--with-decoding", with.decoding, "Gives every box, with its scores");
  command.add_flag("--with-nms", with.nms, "Gives the final detections");
  command.add_flag("--with-preprocess", with.preprocess,
                   "Takes RGB bytes of any size, and decodes");
  add_settings(command, arguments, {kPreprocess, kHead, kSelection, kTiling, kPictures, kOutputs});
}

void add_check(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_command(app, arguments, "check", check, "Says whether a model runs here, or why not");
  add_settings(command, arguments, {kDevice, kPreprocess, kHead});
  add_prompt(command, arguments);
}

void add_encrypt(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("encrypt", "Encrypts one file of a model");
  command.callback([&arguments] { arguments.command = encrypt; });
  command.add_option("FILE", arguments.model, "A network, its weights, or an engine")
      ->required()
      ->type_name("");
  for (const Setting& setting : private_settings_of(arguments.options)) {
    if (setting.name == "key-file")
      add_setting(command, setting)->description("At least 16 random bytes")->required();
  }
  add_output(command, arguments, "The encrypted file");
  add_settings(command, arguments, {kOutputs});
}

void add_eval(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "eval", eval, "Measures mAP on labelled images");
  command
      .add_option("--annotations", arguments.annotations,
                  "COCO JSON, a data.yaml, or YOLO or DOTA text labels")
      ->required()
      ->type_name("FILE|DIR");
  command
      .add_option("--images", arguments.images, "The folder of images. Default: a data.yaml's val")
      ->type_name("DIR");
  add_report_format(command, arguments);
  command.add_option("--results", arguments.output, "Writes the detections as COCO results")
      ->type_name("FILE");
  command.add_option("--plot", arguments.plot, "Draws precision over recall")
      ->type_name("FILE.svg");
  command.footer(
      "Here the defaults are --score 0.001 --iou 0.65 --max-detections 100 --multi-label.");
  add_settings(command, arguments,
               {kDevice, kPreprocess, kHead, kSelection, kTiling, kPictures, kOutputs});
}

void add_verify(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "verify", verify,
                                  "Compares each layer with the reference back end");
  command
      .add_option("INPUT", arguments.inputs, "Images, or folders of them. Default: a made-up one")
      ->type_name("");
  command
      .add_option("--tolerance", arguments.tolerance,
                  "Of the relative error. Default: by precision")
      ->check(CLI::NonNegativeNumber);
  add_settings(command, arguments, {kDevice, kPreprocess, kHead, kPictures, kFolders});
  add_prompt(command, arguments);
}

}  // namespace

NamedInput::NamedInput(const std::string& word) : location(word) {
  // A URL has its colon, and a path its slash, before any equals sign.
  const std::size_t sign = word.find_first_of("=:/");
  std::error_code missing;
  if (sign == word.npos || word[sign] != '=' || sign == 0 || sign + 1 == word.size() ||
      word.starts_with('.') || fs::exists(word.substr(0, word.find('/')), missing)) {
    return;
  }
  name = word.substr(0, sign);
  location = word.substr(sign + 1);
}

std::variant<Arguments, ExitStatus> parse_arguments(int count, char** words) {
  Arguments arguments;
  CLI::App app("Besra runs object detectors: a model and images in, boxes out.", "besra");
  app.set_version_flag("--version", "besra " + std::string(version()));
  app.require_subcommand(0, 1);
  const std::vector<std::pair<std::string_view, void (*)(CLI::App&, Arguments&)>> commands{
      {"detect", add_detect}, {"run", add_run},         {"inspect", add_inspect},
      {"bench", add_bench},   {"build", add_build},     {"export", add_export},
      {"check", add_check},   {"encrypt", add_encrypt}, {"eval", add_eval},
      {"verify", add_verify}, {"serve", add_serve}};
  // Setting up every command's flags takes a tenth of a small model's whole run.
  const std::string_view first = count > 1 ? words[1] : "";
  const bool is_named =
      std::ranges::any_of(commands, [&](const auto& row) { return row.first == first; });
  for (const auto& [name, add] : commands) {
    if (!is_named || name == first) add(app, arguments);
  }
  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    std::ostringstream complaint;
    const int status = app.exit(error, std::cout, complaint);
    std::cerr << without_given_secrets(std::move(complaint).str());
    return status == 0 ? kSuccess : kWrongUsage;
  } catch (const std::logic_error&) {
    // CLI11 lets this through where it reads a switch's value as a number.
    print_message("error: ", "a switch's value must be true or false");
    return kWrongUsage;
  }
  if (arguments.command != nullptr) return arguments;
  std::cerr << app.help();
  return kWrongUsage;
}

}  // namespace besra::cli
