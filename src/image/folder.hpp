#pragma once

#include <string_view>
#include <vector>

#include "core/file.hpp"

namespace besra {

/// By their names.
bool looks_like_a_picture(const fs::path& path);
bool looks_like_a_video(const fs::path& path);

/// As people count: frame2 comes before frame10, and 1.25 before 1.5.
bool naturally_less(std::string_view a, std::string_view b);

/// What a folder holds, each list in natural order. Labels and notes are in `files` alone, and the
/// hidden files of operating systems in none.
struct FolderContents {
  std::vector<fs::path> pictures;
  std::vector<fs::path> videos;
  std::vector<fs::path> subfolders;  ///< Those that were not entered.
  std::vector<fs::path> others;
  std::vector<fs::path> files;  ///< Of every kind, but not hidden.
};

FolderContents list_folder(const fs::path& folder, bool recursive);

/// Names the subfolders and the other files in a warning, if there are any.
void warn_of_the_rest(const fs::path& folder, const FolderContents& contents);

/// `input` itself, or if it is a folder, its pictures. The rest is warned of.
std::vector<fs::path> list_images(const fs::path& input, bool recursive = false);

}  // namespace besra
