#pragma once

#include <gmock/gmock.h>

#include <cstdlib>

#include "besra/besra.hpp"
#include "core/error.hpp"
#include "support/files.hpp"

namespace besra::test {

/// One of tests/exports that has a text input, unpacked.
class PromptedExport {
 public:
  explicit PromptedExport(const std::string& name) {
    const fs::path archive = source_folder() / "tests/exports" / (name + ".tar.xz");
    const std::string command =
        fmt::format("tar -xf '{}' -C '{}'", archive.string(), folder_.path().string());
    require(std::system(command.c_str()) == 0, "cannot unpack {}", name);  // NOLINT(cert-env33-c)
  }

  fs::path folder() const { return folder_.path(); }
  fs::path model() const { return folder_ / "model.onnx"; }
  /// With its text model, if it needs one.
  Options options(Options given = {}) const {
    given.threads = 1;
    if (fs::exists(folder_ / "text")) given.text_model = folder_ / "text";
    return given;
  }
  static Image picture() { return read_image(source_folder() / "tests/exports/301x187.png"); }

 private:
  TempFolder folder_;
};

/// Each of `these` that scores above `least` is among `those`.
inline void expect_among(const Detections& these, const Detections& those, float least,
                         float score_tolerance, float pixels) {
  int compared = 0;
  for (const Detection& a : these) {
    if (a.score <= least) continue;
    ++compared;
    const auto agrees = [&](const Detection& b) {
      return a.class_id == b.class_id && a.label == b.label &&
             std::abs(a.score - b.score) <= score_tolerance &&
             std::max({std::abs(a.box.x1 - b.box.x1), std::abs(a.box.y1 - b.box.y1),
                       std::abs(a.box.x2 - b.box.x2), std::abs(a.box.y2 - b.box.y2)}) <= pixels;
    };
    EXPECT_TRUE(std::ranges::any_of(those.items, agrees)) << a.label << ' ' << a.score;
  }
  EXPECT_GT(compared, 0);
}

}  // namespace besra::test
