#pragma once

#include "arguments.hpp"
#include "besra/detection.hpp"
#include "eval/data_set.hpp"
#include "output_files.hpp"
#include "results.hpp"

namespace besra::cli {

/// Sends each image's detections where the flags of `detect` say. `input` is a place in `inputs`.
class ResultWriter {
 public:
  /// Throws if any output would replace what it must not.
  ResultWriter(const Arguments& arguments, std::span<const Input> inputs,
               const std::vector<std::string>& labels, OutputGuard guard);
  ResultWriter(const ResultWriter&) = delete;
  ResultWriter& operator=(const ResultWriter&) = delete;
  /// Closes a list that has been begun, so that it is whole JSON after an error too.
  ~ResultWriter();

  /// Throws if the results cannot be written, which ends the command.
  void write(std::size_t input, const Origin& origin, const Detections& detections);
  void write_picture(std::size_t input, const Origin& origin, Image& image,
                     const Detections& detections);
  /// Where the drawn copy of a video goes.
  fs::path name_video(std::size_t input, bool is_live) {
    return is_live ? files_.recording_file(input) : files_.drawn_file(input);
  }
  void finish();

 private:
  ImageId image_id(const std::string& name) const;

  const Arguments& arguments_;
  const std::vector<std::string>& labels_;
  std::vector<std::string> names_;
  OutputFiles files_;
  std::map<std::int64_t, int> numbers_;  ///< How many names spell each: 1 and 001 are one number.
  bool is_list_open_ = false;
  std::int64_t truncated_ = 0;
  std::string first_truncated_;
};

}  // namespace besra::cli
