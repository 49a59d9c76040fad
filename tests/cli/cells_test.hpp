#pragma once

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <set>

#include "cli/program.hpp"
#include "core/text.hpp"
#include "support/cell_detector.hpp"

namespace besra::test {

/// The program, with the cell detector and pictures for it.
class CellsTest : public ProgramTest {
 protected:
  CellsTest() {
    write_cell_detector(folder_);
    write_picture("a.png", 0);
  }

  /// It is a PNG whatever its name, with a red object whose box starts at 64 times `column`.
  void write_picture(const fs::path& name, int column) const {
    Image picture(192, 128);
    paint_cell(picture, column, 1, 0);
    fs::create_directories((folder_ / name).parent_path());
    write_image(folder_ / ".new.png", picture);
    fs::rename(folder_ / ".new.png", folder_ / name);
  }

  std::string content(const fs::path& name) const {
    return std::string(read_file(folder_ / name).text());
  }

  std::set<std::string> files_in(const fs::path& name) const {
    std::set<std::string> files;
    for (const auto& entry : fs::recursive_directory_iterator(folder_ / name)) {
      if (entry.is_regular_file() && entry.path().filename() != ".besra-written")
        files.insert(entry.path().lexically_relative(folder_ / name));
    }
    return files;
  }

  /// One key of each JSON line.
  static std::vector<nlohmann::json> each(const char* key, const Outcome& outcome) {
    std::vector<nlohmann::json> values;
    for (const std::string_view line : split_lines(outcome.out))
      values.push_back(nlohmann::json::parse(line)[key]);
    return values;
  }
};

}  // namespace besra::test
