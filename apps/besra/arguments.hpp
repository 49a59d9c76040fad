#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "besra/engine.hpp"
#include "besra/manager.hpp"
#include "besra/tracker.hpp"
#include "besra/video.hpp"
#include "export/options.hpp"

namespace besra::cli {

enum ExitStatus { kSuccess = 0, kFailure = 1, kWrongUsage = 2 };

enum class Format { kTable, kJson, kJsonLines, kCoco, kYolo };

constexpr float kNotGiven = -1;

struct ServerArguments {
  std::string host = "127.0.0.1";
  int port = 8000;
  std::filesystem::path token_file;
  std::vector<std::string> allowed_hosts;
  std::size_t body_limit = std::size_t{64} << 20;
  int queue_limit = 64;
  ServingOptions serving;
};

/// A parsed command line. Each command reads the fields that its flags set.
struct Arguments {
  ExitStatus (*command)(const Arguments&) = nullptr;
  std::filesystem::path model;
  std::vector<std::string> inputs;
  Options options;
  Format format = Format::kTable;
  std::filesystem::path output_folder;
  std::filesystem::path draw_folder;
  std::filesystem::path config_file;
  std::filesystem::path output;

  VideoOptions video;
  std::vector<std::string> video_flags;  ///< The names of those that were given.
  bool track = false;
  TrackerOptions tracker{.score = kNotGiven};
  ServerArguments server;

  BuildOptions build;
  ExportOptions additions;

  std::filesystem::path annotations;
  std::filesystem::path images;
  std::filesystem::path plot;
  std::optional<double> tolerance;

  std::filesystem::path image;
  std::optional<int> runs;
  bool profile = false;
  bool graph = false;
};

/// An input as given: LOCATION, or NAME=LOCATION unless a file or a folder has such a name.
struct NamedInput {
  explicit NamedInput(const std::string& word);

  std::string name;
  std::string location;
};

/// Gives an exit status instead if it has printed help, the version, or what is wrong.
std::variant<Arguments, ExitStatus> parse_arguments(int count, char** words);

}  // namespace besra::cli
