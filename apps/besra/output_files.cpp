#include "output_files.hpp"

#include "console.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "output_names.hpp"
#include "video/own_mark.hpp"

namespace besra::cli {
namespace {

/// A video is written in place and may never be finished, so no hash can mark it.
bool is_drawn_video(const Bytes& file) { return video::has_own_mark(file.text()); }

std::string drawn_extension(const Input& input) {
  if (input.is_video) return ".mp4";
  const std::string own = fs::path(input.location).extension().string();
  const std::string kind = lowercase(own);
  return kind == ".jpg" || kind == ".jpeg" || kind == ".png" ? own : ".png";
}

/// Frames and pages are not known beforehand, so the files that are there are looked through.
void for_each_file(const std::set<fs::path>& folders,
                   const std::function<void(const fs::path&)>& visit) {
  for (const fs::path& folder : folders) {
    std::error_code missing;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, missing))
      visit(folder / entry.path().filename());
  }
}

fs::path without_extension(fs::path path) { return path.replace_extension(); }

}  // namespace

bool is_drawn(const fs::path& path, OutputGuard& guard) {
  if (guard.is_marked(path)) return true;
  std::error_code ignored;
  return path.extension() == ".mp4" && fs::is_regular_file(path, ignored) &&
         is_drawn_video(map_file(path));
}

OutputFiles::OutputFiles(fs::path label_folder, fs::path draw_folder, std::span<const Input> inputs,
                         std::span<const std::string> names, OutputGuard guard)
    : label_folder_(std::move(label_folder)),
      draw_folder_(std::move(draw_folder)),
      guard_(std::move(guard)) {
  if (label_folder_.empty() && draw_folder_.empty()) return;
  for (const Input& input : inputs) guard_.protect(std::array{fs::path(input.location)});
  if (!label_folder_.empty()) check_label_files(inputs, names);
  if (!draw_folder_.empty()) {
    name_drawn_files(inputs, names);
    check_drawn_files();
  }
  for (const fs::path& folder : {label_folder_, draw_folder_}) {
    if (!folder.empty()) make_folder(folder);
  }
}

void OutputFiles::check_label_files(std::span<const Input> inputs,
                                    std::span<const std::string> names) {
  std::set<fs::path> pictures;
  std::set<fs::path> videos;
  std::set<fs::path> folders;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const fs::path name = label_folder_ / names[i];
    (inputs[i].is_video ? videos : pictures).insert(name);
    folders.insert(name.parent_path());
  }
  for_each_file(folders, [&](const fs::path& file) {
    const std::string name = without_extension(file).string();
    const auto video = video_of(name);
    const auto picture = picture_of(name);
    if (file.extension() == ".txt" &&
        (pictures.contains(name) || (video && videos.contains(*video)) ||
         (picture && pictures.contains(*picture)))) {
      guard_.check(file);
    }
  });
}

void OutputFiles::name_drawn_files(std::span<const Input> inputs,
                                   std::span<const std::string> names) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::string extension = drawn_extension(inputs[i]);
    const bool has_it = names[i].ends_with(extension) && !inputs[i].stem.ends_with(extension);
    drawn_.push_back(draw_folder_ / (has_it ? names[i] : names[i] + extension));
  }
  const std::set<fs::path> wanted(drawn_.begin(), drawn_.end());
  std::set<fs::path> given;
  for (fs::path& path : drawn_) {
    if (!guard_.is_input(path) && given.insert(path).second) continue;
    do {
      path = without_extension(path).string() + "-drawn" + path.extension().string();
    } while (guard_.is_input(path) || wanted.contains(path) || !given.insert(path).second);
  }
}

void OutputFiles::check_drawn_files() {
  const std::set<fs::path> drawn(drawn_.begin(), drawn_.end());
  std::set<fs::path> folders;
  for (const fs::path& path : drawn) folders.insert(path.parent_path());
  for_each_file(folders, [&](const fs::path& file) {
    const std::string name = without_extension(file).string();
    const auto picture = picture_of(name);
    if (drawn.contains(file) ||
        (picture && drawn.contains(std::string(*picture) + file.extension().string())))
      guard_.check(file, is_drawn_video);
  });
}

fs::path OutputFiles::label_file(const std::string& name) {
  return made_ready(label_folder_ / (name + ".txt"));
}

fs::path OutputFiles::drawn_file(std::size_t input, std::optional<int> page) {
  const fs::path& path = drawn_[input];
  if (!page) return made_ready(path, is_drawn_video);
  return made_ready(page_name(without_extension(path).string(), *page) + path.extension().string());
}

fs::path OutputFiles::recording_file(std::size_t input) {
  const fs::path& first = drawn_[input];
  fs::path path = first;
  std::error_code ignored;
  for (int number = 2; !guard_.overwrites() && fs::exists(path, ignored); ++number)
    path = fmt::format("{}.{}.mp4", without_extension(first).string(), number);
  return made_ready(path);
}

// A file may have appeared, or been edited, since the start.
fs::path OutputFiles::made_ready(const fs::path& path, const OutputGuard::IsOfKind& is_of_kind) {
  guard_.check(path, is_of_kind);
  make_folder(path.parent_path());
  return path;
}

}  // namespace besra::cli
