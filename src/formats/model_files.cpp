#include "formats/model_files.hpp"

#include <algorithm>

#include "core/encoding.hpp"
#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace besra {
namespace {

using Extensions = ModelFiles::Extensions;

std::vector<fs::path> files_beside(const fs::path& path, Extensions extensions) {
  std::vector<fs::path> found;
  std::error_code ignored;
  const fs::path folder = path.parent_path();
  for (const auto& entry : fs::directory_iterator(folder.empty() ? "." : folder, ignored)) {
    if (std::ranges::count(extensions, lowercase(entry.path().extension().string())) > 0) {
      found.push_back(folder / entry.path().filename());
    }
  }
  std::ranges::sort(found);
  return found;
}

/// Darknet saves NAME.cfg's weights as NAME_best, NAME_final, NAME_last and NAME_1000.
bool is_snapshot_of(const fs::path& weights, const fs::path& cfg) {
  const std::string stem = weights.stem().string();
  const std::string prefix = cfg.stem().string() + '_';
  if (!stem.starts_with(prefix)) return false;
  const std::string_view rest = std::string_view(stem).substr(prefix.size());
  return rest == "best" || rest == "final" || rest == "last" || rest == "ema" ||
         rest.find_first_not_of("0123456789") == std::string_view::npos;
}

/// The file of the same stem, else the only snapshot. Any other pairing would be a guess, which the
/// size check cannot always catch.
fs::path partner_of(const fs::path& path, Extensions extensions, std::string_view advice) {
  const std::vector<fs::path> files = files_beside(path, extensions);
  std::vector<fs::path> matches;
  std::ranges::copy_if(files, std::back_inserter(matches),
                       [&](const fs::path& file) { return file.stem() == path.stem(); });
  if (matches.empty()) {
    std::ranges::copy_if(files, std::back_inserter(matches), [&](const fs::path& file) {
      return is_snapshot_of(file, path) || is_snapshot_of(path, file);
    });
  }
  if (matches.size() == 1) return matches[0];
  std::string names;
  for (const fs::path& file : matches.empty() ? files : matches) {
    if (names.size() < 300) names += (names.empty() ? "" : ", ") + file.filename().string();
  }
  require(matches.empty(), ErrorCode::kIo, "{}: could go with any of {}. {}", path.string(), names,
          advice);
  fail(ErrorCode::kIo, "{}: there is no {}{} beside it{}. {}", path.string(), path.stem().string(),
       *extensions.begin(), names.empty() ? "" : ", only " + names, advice);
}

/// A film that is named in the model's place is not worth reading whole.
void refuse_unread(const fs::path& path) {
  std::error_code missing;
  if (fs::file_size(path, missing) <= limits::kTextFileBytes || missing) return;
  const Bytes mapped = map_file(path);
  if (!is_encrypted(mapped)) with_context(path.string(), [&] { identify(mapped, path); });
}

/// A model's own files may be text, which Windows may have saved as UTF-16.
ModelFile in_utf8(ModelFile file) {
  file.bytes = as_utf8(file.bytes, file.name);
  return file;
}

}  // namespace

struct ModelSource::Memory {
  Bytes model;
  Bytes weights;
  fs::path folder;
};

ModelSource ModelSource::from_memory(std::span<const std::byte> model,
                                     std::span<const std::byte> weights, const fs::path& folder) {
  ModelSource source{fs::path()};
  source.memory_ = std::make_shared<Memory>(Memory{copy_of(model), copy_of(weights), folder});
  return source;
}

ModelFiles::ModelFiles(const ModelSource& source, const Options& options)
    : key_(key_of(options)), path_(source.path_) {
  if (const auto& memory = source.memory_) {
    folder_ = memory->folder;
    model_ = decrypted("the model in memory", memory->model);
    if (memory->weights.size() > 0) weights_ = decrypted("the weights in memory", memory->weights);
  } else {
    folder_ = path_.has_parent_path() ? path_.parent_path() : ".";
    refuse_unread(path_);
    model_ = {path_.string(), open(path_)};
  }
  model_ = in_utf8(model_);
  kind_ = with_context(model_.name, [&] { return identify(model_.bytes, path_); });
  if (!weights_ && !options.weights.empty())
    weights_ = {options.weights.string(), open(options.weights)};
}

ModelFile ModelFiles::partner(Extensions extensions, std::string_view advice) const {
  if (weights_) return in_utf8(*weights_);
  require(!path_.empty(), ErrorCode::kInvalidArgument, "{}: needs its {} file too", model_.name,
          *extensions.begin());
  const fs::path path = partner_of(path_, extensions, advice);
  return in_utf8({path.string(), open(path)});
}

ModelFile ModelFiles::named_partner(Extensions extensions, std::string_view advice) const {
  const std::vector<fs::path> paths = beside(extensions);
  if (weights_ || paths.size() != 1) return partner(extensions, advice);
  return in_utf8({paths[0].string(), open(paths[0])});
}

std::vector<fs::path> ModelFiles::beside(Extensions extensions) const {
  std::vector<fs::path> paths;
  if (!path_.empty()) paths = files_beside(path_, extensions);
  std::erase_if(paths, [&](const fs::path& path) { return path.filename() == path_.filename(); });
  return paths;
}

Bytes ModelFiles::open(const fs::path& path) const {
  return decrypted(path.string(), read_file(path)).bytes;
}

const fs::path& ModelFiles::path_of(const ModelSource& source) { return source.path_; }

ModelFile ModelFiles::decrypted(std::string name, const Bytes& bytes) const {
  if (!is_encrypted(bytes)) return {std::move(name), bytes};
  require(key_.has_value(), "{}: is encrypted: give its key with --key-file", name);
  Bytes plain = with_context(name, [&] { return key_->decrypt(bytes); });
  return {std::move(name), std::move(plain)};
}

}  // namespace besra
