#include "image/folder.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "core/url.hpp"
#include "image/formats.hpp"

namespace besra {
namespace {

constexpr std::string_view kVideos =
    " .mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .ts .mts .m2ts .wmv .asf .flv .3gp .ogv .mxf .vob"
    " .m2t .m2v .mod .tod .f4v .3g2 .ogm .dv .ivf .nut"
    " .dav .y4m .h264 .264 .h265 .265 .hevc .mjpeg .mjpg ";
/// What lies beside pictures and describes them.
constexpr std::string_view kSideFiles =
    " .txt .json .jsonl .xml .yaml .yml .csv .tsv .md .names .cache .ini .db .xmp .aae .tfw .jgw"
    " .pgw .prj .srt .log ";
/// They start as TIFF files do, but all that a TIFF reader finds in them is a thumbnail.
constexpr std::string_view kCameraRaw =
    " .cr2 .nef .nrw .arw .sr2 .srf .dng .pef .srw .3fr .erf .iiq .kdc .dcr .mef .mos ";

bool has_extension_among(const fs::path& path, std::string_view extensions) {
  return extensions.find(' ' + lowercase(path.extension().string()) + ' ') != extensions.npos;
}

/// macOS's archives and Synology's disks have folders of files that are named after the pictures.
bool is_hidden(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir";
}

bool starts_as_a_picture(const fs::directory_entry& entry) {
  std::error_code ignored;
  return entry.is_regular_file(ignored) && has_picture_signature(start_of(entry.path()));
}

void add_file(const fs::directory_entry& entry, FolderContents& contents) {
  const fs::path& path = entry.path();
  if (is_hidden(path)) {
    // An Apple "._" file has its partner's extension, and no picture.
    const bool is_video = looks_like_a_video(path) && !path.filename().string().starts_with("._");
    if (is_video || starts_as_a_picture(entry)) contents.others.push_back(path);
  } else if (looks_like_a_video(path)) {
    contents.videos.push_back(path);
  } else if (!has_extension_among(path, kSideFiles)) {
    const bool is_picture = looks_like_a_picture(path) ||
                            (!has_extension_among(path, kCameraRaw) && starts_as_a_picture(entry));
    (is_picture ? contents.pictures : contents.others).push_back(path);
  }
}

/// A folder's own files come before its subfolders'. `seen` ends circles of links.
void add_folder(const fs::path& folder, bool recursive, std::set<fs::path>& seen,
                FolderContents& contents) {
  std::vector<std::pair<std::string, fs::directory_entry>> entries;
  with_context(folder.string(), [&] {
    if (!seen.insert(fs::canonical(folder)).second) return;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder))
      entries.emplace_back(entry.path().stem().string(), entry);
  });
  // By their stems, so that 1.jpg comes before 1-b.jpg.
  std::ranges::sort(entries, [](const auto& a, const auto& b) {
    return a.first == b.first ? a.second < b.second : naturally_less(a.first, b.first);
  });
  std::vector<fs::path> subfolders;
  for (const auto& [stem, entry] : entries) {
    if (std::error_code ignored; !entry.is_directory(ignored)) {
      add_file(entry, contents);
      if (!is_hidden(entry.path())) contents.files.push_back(entry.path());
    } else if (!is_hidden(entry.path())) {
      (recursive ? subfolders : contents.subfolders).push_back(entry.path());
    }
  }
  for (const fs::path& subfolder : subfolders) add_folder(subfolder, recursive, seen, contents);
}

std::string some_of(const fs::path& folder, const std::vector<fs::path>& paths) {
  constexpr std::size_t kNamed = 10;
  std::vector<std::string> names;
  for (const fs::path& path : std::span(paths).first(std::min(kNamed, paths.size())))
    names.push_back(path.lexically_relative(folder).string());
  const std::size_t more = paths.size() - names.size();
  return fmt::format("{}{}", fmt::join(names, ", "),
                     more > 0 ? fmt::format(" and {} more", more) : "");
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

std::string_view without_zeros(std::string_view digits) {
  return digits.substr(std::min(digits.find_first_not_of('0'), digits.size()));
}

}  // namespace

bool looks_like_a_picture(const fs::path& path) {
  return !is_hidden(path) &&
         std::ranges::count(kPictureExtensions, lowercase(path.extension().string())) > 0;
}

bool looks_like_a_video(const fs::path& path) { return has_extension_among(path, kVideos); }

bool naturally_less(std::string_view a, std::string_view b) {
  const bool is_less_as_text = a < b;
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  bool is_after_letter = false;
  bool may_have_fraction = false;
  while (!a.empty() && !b.empty()) {
    if (std::exchange(may_have_fraction, false) && a.front() == '.' && b.front() == '.') {
      a.remove_prefix(1);
      b.remove_prefix(1);
      const std::string_view x = take_digits(a);
      const std::string_view y = take_digits(b);
      if (x != y) return x < y;
    } else if (is_digit(a.front()) && is_digit(b.front())) {
      const std::string_view x = without_zeros(take_digits(a));
      const std::string_view y = without_zeros(take_digits(b));
      if (x != y) return std::pair(x.size(), x) < std::pair(y.size(), y);
      // 12.25 and t1700000000.25 are times, but cam1.25 is a camera's frame.
      constexpr std::size_t kDigitsOfTime = 9;
      may_have_fraction = !is_after_letter || x.size() >= kDigitsOfTime;
    } else if (a.front() == b.front()) {
      is_after_letter = std::isalpha(static_cast<unsigned char>(a.front())) != 0;
      a.remove_prefix(1);
      b.remove_prefix(1);
    } else {
      return a < b;
    }
  }
  return a.empty() && b.empty() ? is_less_as_text : a.empty();
}

FolderContents list_folder(const fs::path& folder, bool recursive) {
  FolderContents contents;
  std::set<fs::path> seen;
  add_folder(folder, recursive, seen, contents);
  return contents;
}

void warn_of_the_rest(const fs::path& folder, const FolderContents& contents) {
  if (!contents.subfolders.empty()) {
    warn("{}: subfolders are left out without --recursive: {}", folder.string(),
         some_of(folder, contents.subfolders));
  }
  if (!contents.others.empty()) {
    warn("{}: files that are hidden, or of a kind that is not read here, are left out: {}",
         folder.string(), some_of(folder, contents.others));
  }
}

std::vector<fs::path> list_images(const fs::path& input, bool recursive) {
  if (!with_context(public_name(input.string()), [&] { return fs::is_directory(input); }))
    return {input};
  FolderContents contents = list_folder(input, recursive);
  std::ranges::move(contents.videos, std::back_inserter(contents.others));
  warn_of_the_rest(input, contents);
  require(!contents.pictures.empty(), "{}: this folder holds no pictures", input.string());
  return std::move(contents.pictures);
}

}  // namespace besra
