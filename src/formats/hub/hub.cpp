#include "formats/hub/hub.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/hub/repository.hpp"
#include "formats/label_files.hpp"
#include "formats/onnx/onnx.hpp"
#include "formats/tokenizer/tokenizer_files.hpp"
#include "formats/transformers/safetensors.hpp"
#include "formats/transformers/transformers.hpp"

namespace besra {
namespace {

constexpr std::string_view kScheme = "hf:";

struct Address {
  std::string id;
  std::string revision = "main";
  std::string file;
};

bool is_name(std::string_view text) {
  const auto allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '_' || c == '.';
  };
  return stays_inside(text) && std::ranges::all_of(lowercase(text), allowed);
}

Address parse_address(std::string_view text) {
  text.remove_prefix(kScheme.size());
  if (text.starts_with("//")) text.remove_prefix(2);
  std::vector<std::string_view> parts = split(text, '/');
  parts.resize(std::max<std::size_t>(parts.size(), 2));
  const std::size_t at = parts[1].find('@');
  const std::string_view name = parts[1].substr(0, at);
  Address address{.id = fmt::format("{}/{}", parts[0], name),
                  .file = fmt::format("{}", fmt::join(std::span(parts).subspan(2), "/"))};
  if (at != std::string_view::npos) address.revision = parts[1].substr(at + 1);
  require(is_name(parts[0]) && is_name(name) && is_name(address.revision) &&
              (address.file.empty() || stays_inside(address.file)),
          ErrorCode::kInvalidArgument, "a hub model is named hf:OWNER/NAME[@REVISION][/FILE]");
  return address;
}

/// The other half of a model that has two files: that of its stem, else the only one beside it.
std::optional<std::string> partner_of(const fs::path& main, const std::vector<std::string>& files) {
  constexpr std::pair<const char*, const char*> kPairs[] = {{".cfg", ".weights"},
                                                            {".prototxt", ".caffemodel"},
                                                            {".pdmodel", ".pdiparams"},
                                                            {".pbtxt", ".pb"}};
  std::vector<std::string> found;
  for (const std::string& name : files) {
    const fs::path file = name;
    const auto joins = [&](const auto& pair) {
      return (main.extension() == pair.first && file.extension() == pair.second) ||
             (main.extension() == pair.second && file.extension() == pair.first);
    };
    if (file.parent_path() != main.parent_path() || std::ranges::none_of(kPairs, joins)) continue;
    if (file.stem() == main.stem()) return name;
    found.push_back(name);
  }
  return found.size() == 1 ? std::optional(found[0]) : std::nullopt;
}

/// Whether `file` is something that the model `main` may need, by its name alone.
bool goes_with(const fs::path& file, const fs::path& main) {
  const std::string name = file.filename();
  const bool beside = file.parent_path() == main.parent_path();
  if (name == kConfigName || name == kPreprocessorName || name == kProcessorName)
    return beside || !file.has_parent_path();
  if (!beside) return false;
  if (is_named_as_labels(file, main)) return true;
  if (name == "infer_cfg.yml" || name == "inference.yml") return true;
  // An encrypted model hides the names of its external data, so the usual ones are taken:
  // model.onnx_data, model.onnx_data_1, model.onnx.data.
  const std::string own = main.filename();
  return name.starts_with(own + "_data") || name == own + ".data";
}

/// The files of the tokenizer beside `main`, and of that at the top of the repository.
std::set<fs::path> tokenizers_with(const fs::path& main, const std::vector<std::string>& files) {
  std::set<fs::path> needed;
  for (const fs::path& folder : {main.parent_path(), fs::path()}) {
    std::vector<std::string> names;
    for (const fs::path file : files) {
      if (file.parent_path() == folder) names.push_back(file.filename());
    }
    for (const std::string& name : tokenizer_files(names)) needed.insert(folder / name);
  }
  return needed;
}

/// The files of the checkpoint of which `main` is a shard, if it is one.
std::set<fs::path> shards_with(const fs::path& main, const Repository& repository) {
  const fs::path index = main.parent_path() / kShardIndexName;
  if (main.extension() != ".safetensors" || main.filename() == kSafetensorsName) return {};
  if (std::ranges::count(repository.files(), index.string()) == 0) return {};
  std::set<fs::path> shards;
  for (const std::string& name : list_shards(repository.fetch(index))) {
    shards.insert(main.parent_path() / name);
  }
  return shards.contains(main) ? shards : std::set<fs::path>();
}

}  // namespace

bool is_hub_source(const fs::path& source) { return source.native().starts_with(kScheme); }

void doubt_downloads(std::span<const fs::path> files) {
  std::ranges::for_each(files, doubt_download);
}

fs::path fetch_some_from_hub(const fs::path& source, const ChooseFiles& choose) {
  return with_context(printable(source.native()), [&] {
    const Address address = parse_address(source.native());
    const Repository repository(address.id, address.revision);
    const std::vector<std::string>& files = repository.files();
    fs::path path;
    for (const std::string& file : choose(files, address.file)) {
      require(std::ranges::count(files, file) > 0, ErrorCode::kIo, "has no file {}", file);
      path = repository.fetch(file);
      if (!file.ends_with(".onnx")) continue;
      for (const std::string& location : external_locations(map_file(path))) {
        const std::string data = (fs::path(file).parent_path() / location).lexically_normal();
        if (std::ranges::count(files, data) > 0) repository.fetch(data);
      }
    }
    repository.remember();
    return path;
  });
}

fs::path fetch_from_hub(const fs::path& source) {
  return with_context(printable(source.native()), [&] {
    const Address address = parse_address(source.native());
    const Repository repository(address.id, address.revision);
    const std::vector<std::string>& files = repository.files();
    const auto fetch = [&](const std::string& file) { return repository.fetch(file); };
    const std::string main = address.file.empty() ? choose_model_file(files, fetch) : address.file;
    require(std::ranges::count(files, main) > 0, ErrorCode::kIo, "has no file {}", main);
    fs::path path = fetch(main);
    std::set<fs::path> needed;
    if (const auto partner = partner_of(main, files)) needed.insert(*partner);
    for (const std::string& location : external_locations(map_file(path))) {
      needed.insert((fs::path(main).parent_path() / location).lexically_normal());
    }
    needed.merge(shards_with(main, repository));
    needed.merge(tokenizers_with(main, files));
    for (const std::string& file : files) {
      if (needed.contains(file) || goes_with(file, main)) fetch(file);
    }
    repository.remember();
    return path;
  });
}

}  // namespace besra
