#pragma once

#include <functional>
#include <string>
#include <vector>

#include "besra/video.hpp"
#include "core/file.hpp"

namespace besra::cli {

/// One picture file or video that `detect` looks at.
struct Input {
  std::string location;  ///< To open. A URL's may hold secrets.
  std::string source;    ///< For records.
  bool is_video = false;
  bool is_named = false;  ///< By the user.
  /// What was given, or for a file its folder; empty for a URL.
  fs::path origin{};
  fs::path subfolder{};  ///< Within that, with --recursive.
  std::string stem{};    ///< What its outputs are called, before they are told apart.
  bool is_of_folder = false;
  std::optional<int> stream{};  ///< Of a file with several videos.
};

struct InputSearch {
  bool recursive = false;
  /// Whether a file or subfolder is this command's own output, from an earlier run.
  std::function<bool(const fs::path&)> is_output;
  /// Takes the error of an input that cannot be listed. The others go on.
  std::function<void(std::string_view)> on_error;
};

/// Each word is a file, a folder, a URL or a camera, with NAME= before it or not.
std::vector<Input> find_inputs(const std::vector<std::string>& words, const InputSearch& search);

/// With an input for each video stream of a file, unless `options` choose one.
std::vector<Input> with_every_stream(const std::vector<Input>& inputs, const VideoOptions& options);

}  // namespace besra::cli
