#include "formats/label_files.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "core/encoding.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "core/python_literal.hpp"
#include "core/text.hpp"
#include "formats/documents.hpp"
#include "formats/file_kind.hpp"
#include "formats/labels/names.hpp"

namespace besra {
namespace {

std::string extension_of(const fs::path& path) { return lowercase(path.extension().string()); }

bool is_document(const fs::path& path) {
  static const std::set<std::string> extensions = {".csv", ".json", ".pbtxt", ".tsv",
                                                   ".txt", ".yaml", ".yml"};
  return extensions.contains(extension_of(path));
}

/// From the first line that is neither empty nor a comment.
std::string_view without_comments(std::string_view text) {
  for (text = trim(text); text.starts_with('#'); text = trim(text))
    text.remove_prefix(std::min(text.find_first_of("\r\n"), text.size()));
  return text;
}

/// The list, tuple or dictionary that `text` is, or that it gives to a variable. A name in
/// brackets, such as [unknown], is none.
std::optional<std::string_view> literal_in(std::string_view text) {
  const std::size_t mark = text.find_first_of("=[{(\r\n");
  if (mark != std::string_view::npos && text[mark] == '=') text = trim(text.substr(mark + 1));
  if (text.size() < 2 || text.find_first_of("[{(") != 0) return std::nullopt;
  const std::string_view first_line = text.substr(0, text.find_first_of("\r\n"));
  const std::string_view inside = without_comments(text.substr(1));
  const bool opens = inside.find_first_of("'\"") == 0 || inside.starts_with("u'") ||
                     (text[0] == '[' && inside.starts_with('{')) ||
                     (text[0] == '{' && inside.find_first_of("0123456789") == 0);
  const bool is_whole = text[0] != '(' && first_line.size() == text.size();
  const bool goes_on =
      text[0] != '(' && trim(first_line).size() == 1 && text.back() == (text[0] == '[' ? ']' : '}');
  return opens || is_whole || goes_on ? std::optional(text) : std::nullopt;
}

/// Whether `text` is what a list of strings has between its brackets, on one line or wrapped. CSV
/// has no single quotes and no spaces between its cells, and no commas between its rows.
bool is_inside_of_a_list(std::string_view text) {
  if (text.find_first_of("'\"") != 0) return false;
  const std::vector<std::string_view> lines = split_lines(text);
  const auto parts_strings = [&](const char* gap) {
    return lines[0].find(gap) != std::string_view::npos;
  };
  return std::ranges::any_of(std::array{"','", "', '", "\", \"", "', \"", "\", '"},
                             parts_strings) &&
         std::all_of(lines.begin(), lines.end() - 1,
                     [](std::string_view line) { return trim(line).ends_with(','); });
}

bool is_label_map(std::string_view text) {
  if (!text.starts_with("item")) return false;
  text = trim(text.substr(4));
  return trim(text.substr(text.starts_with(':') ? 1 : 0)).starts_with('{');
}

bool is_yaml(std::string_view text) {
  const std::vector<std::string_view> lines = split_lines(text);
  return std::ranges::any_of(lines, [](auto line) { return line.starts_with("names:"); }) ||
         (!lines.empty() &&
          std::ranges::all_of(lines, [](auto line) { return trim(line).starts_with("- "); }));
}

/// A reader of text has brackets, quotes and commas among its classes.
bool lists_characters(std::string_view text) {
  constexpr std::ptrdiff_t kFewest = 8;
  const std::vector<std::string_view> lines = split_lines(text);
  const auto count = std::ranges::count(lines, 1U, &std::string_view::size);
  return count >= kFewest && 2 * count > std::ssize(lines);
}

/// The content decides before the extension does, since people keep anything in labels.txt.
labels::Names names_in(std::string_view text, const std::string& extension) {
  if (extension != ".csv" && lists_characters(text)) return labels::names_in_lines(text);
  const std::string_view start = without_comments(text);
  if (is_label_map(start)) return labels::names_in_label_map(text);
  if (is_inside_of_a_list(start))
    return labels::names_in_document(parse_yaml(python_as_yaml(fmt::format("[{}\n]", start))));
  if (const auto literal = literal_in(start)) {
    nlohmann::json document = nlohmann::json::parse(*literal, nullptr, false);
    if (document.is_discarded()) {
      // With the lines before it, so that an error has the file's own line number.
      const std::string lines(std::count(text.begin(), literal->begin(), '\n'), '\n');
      document = parse_yaml(lines + python_as_yaml(*literal));
    }
    return labels::names_in_document(document);
  }
  if (extension == ".json") return labels::names_in_document(parse_python_json(text));
  if (extension == ".yaml" || extension == ".yml" || is_yaml(start))
    return labels::names_in_document(parse_yaml(text));
  auto table = labels::names_in_table(text, extension == ".csv" || extension == ".tsv");
  return table ? *std::move(table) : labels::names_in_lines(text);
}

/// Nothing in a file tells which of Windows' code pages it is in.
void require_utf8(std::string_view text) {
  if (is_utf8(text)) return;
  const std::vector<std::string_view> lines = split_lines(text);
  fail(ErrorCode::kInvalidData, "line {}: is not UTF-8 or UTF-16; save the file again as UTF-8",
       std::ranges::find_if_not(lines, is_utf8) - lines.begin() + 1);
}

/// The value of `names = ...` in a Darknet .data file.
std::optional<fs::path> names_entry(std::string_view text) {
  for (const std::string_view line : split_lines(text)) {
    const std::size_t equals = line.find('=');
    if (equals == std::string_view::npos || lowercase(trim(line.substr(0, equals))) != "names") {
      continue;
    }
    std::string value(trim(line.substr(equals + 1)));
    if (value.find_first_of("[{(") == 0) return std::nullopt;
    std::ranges::replace(value, '\\', '/');
    return value;
  }
  return std::nullopt;
}

/// A .data file's paths start wherever Darknet was run, so each tail of one is tried in `folder`.
std::optional<fs::path> find_within(const fs::path& folder, const fs::path& named) {
  const std::vector<fs::path> parts(named.begin(), named.end());
  std::optional<fs::path> longest;
  fs::path tail;
  for (auto part = parts.rbegin(); part != parts.rend() && *part != ".." && *part != "/"; ++part) {
    tail = tail.empty() ? *part : *part / tail;
    std::error_code ignored;
    if (fs::is_regular_file(folder / tail, ignored)) longest = folder / tail;
  }
  return longest;
}

LabelFile read_names(const fs::path& path) {
  return parse_label_file(path.string(), map_file(path));
}

/// What a Darknet .data file names.
std::optional<fs::path> named_by_data_file(const fs::path& path) {
  // ONNX's external weights go by this extension too, and are not worth reading.
  constexpr std::uintmax_t kMostBytes = 65536;
  std::error_code ignored;
  if (extension_of(path) != ".data" || fs::file_size(path, ignored) > kMostBytes)
    return std::nullopt;
  return names_entry(as_utf8(map_file(path)).text());
}

/// The file of names that `path` is or leads to, if it may belong to `model`.
std::optional<fs::path> names_file_for(const fs::path& path, const fs::path& model) {
  if (is_named_as_labels(path, model)) return path;
  const std::optional<fs::path> named = named_by_data_file(path);
  return named ? find_within(path.parent_path(), *named) : std::nullopt;
}

/// These belong to a data set, which need not be the model's.
std::optional<fs::path> data_set_names(const fs::path& path, const fs::path& /*model*/) {
  static const std::set<std::string> names = {"_darknet.labels", "data.yaml", "data.yml",
                                              "dataset.yaml"};
  const bool is_named = names.contains(lowercase(path.filename().string())) ||
                        (lowercase(path.stem().string()).ends_with("classes") && is_document(path));
  return is_named ? std::optional(path) : std::nullopt;
}

}  // namespace

bool is_named_as_labels(const fs::path& path, const fs::path& model) {
  const std::string extension = extension_of(path);
  const std::string stem = lowercase(path.stem().string());
  if (extension == ".names") return true;
  if (path.stem() == model.stem() && (extension == ".txt" || extension == ".labels")) return true;
  return is_document(path) &&
         (stem == "labels" || stem == "names" || stem == "class_names" ||
          stem.ends_with("_labels") || stem.ends_with("labelmap") || stem.ends_with("label_map"));
}

bool may_list_classes(const fs::path& path) {
  return is_named_as_labels(path, {}) || data_set_names(path, {}) || named_by_data_file(path);
}

LabelFile parse_label_file(const std::string& name, const Bytes& bytes) {
  return with_context(name, [&] {
    const Bytes utf8 = as_utf8(bytes);
    refuse_placeholder(utf8);
    const std::string_view text = as_text(utf8);
    require_utf8(text);
    LabelFile file{name, names_in(text, extension_of(name))};
    require(!file.lines.empty(), "holds no class names");
    return file;
  });
}

LabelFile read_label_file(const fs::path& path) {
  std::optional<fs::path> names = path;
  if (const std::optional<fs::path> named = names_entry(read_text(path))) {
    names = find_within(path.parent_path(), *named);
    if (!names) names = find_within(path.parent_path() / "..", *named);
    if (!names && fs::exists(*named)) names = named;
    require(names.has_value(), ErrorCode::kIo, "{}: cannot find the file that it names, {}",
            path.string(), named->string());
  }
  return read_names(*names);
}

std::vector<LabelFile> read_given_labels(const fs::path& path, bool is_required) {
  try {
    LabelFile file = read_label_file(path);
    file.origin = is_required ? LabelFile::Origin::kRequired : LabelFile::Origin::kGiven;
    return {std::move(file)};
  } catch (const Error& error) {
    if (is_required || error.code() == ErrorCode::kIo) throw;
    warn("labels not used: {}", error.what());
    return {};
  }
}

std::vector<LabelFile> find_label_files(const fs::path& model) {
  std::vector<fs::path> paths;
  std::error_code ignored;  // A folder that cannot be listed has no labels to offer.
  const fs::path folder = model.parent_path();
  for (const auto& entry : fs::directory_iterator(folder.empty() ? "." : folder, ignored)) {
    if (entry.is_regular_file(ignored)) paths.push_back(folder / entry.path().filename());
  }
  std::ranges::sort(paths);

  std::vector<LabelFile> files;
  for (const auto find : {names_file_for, data_set_names}) {
    for (const fs::path& path : paths) {
      try {
        const std::optional<fs::path> names = find(path, model);
        if (!names) continue;
        files.push_back(read_names(*names));
        if (path.stem() == model.stem()) files.back().origin = LabelFile::Origin::kSameStem;
      } catch (const Error& error) {
        warn("labels not used: {}", error.what());
      }
    }
    if (!files.empty()) break;
  }
  return files;
}

}  // namespace besra
