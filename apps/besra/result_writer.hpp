#pragma once

#include <map>

#include "arguments.hpp"
#include "besra/detection.hpp"
#include "output_names.hpp"
#include "results.hpp"

namespace besra::cli {

/// Sends each image's detections where the flags of `detect` say.
class ResultWriter {
 public:
  ResultWriter(const Arguments& arguments, const std::vector<fs::path>& sources,
               const std::vector<std::string>& labels);

  /// Throws if the results cannot be written, which ends the command.
  void write(const Origin& origin, const Detections& detections);
  void write_picture(const fs::path& source, Image& image, const Detections& detections);
  /// Where the drawn copy of a video goes.
  fs::path name_video(const fs::path& source);
  void finish() const;

 private:
  /// What the files and frames of a video or a stream are named after. No two sources share one.
  const std::string& stem_of_video(const fs::path& source);

  const Arguments& arguments_;
  const std::vector<std::string>& labels_;
  bool has_many_sources_;
  bool has_printed_coco_ = false;
  OutputNames picture_names_;
  OutputNames label_names_;
  OutputNames video_names_{{}, {}};
  std::map<fs::path, std::string> video_stems_;
};

}  // namespace besra::cli
