#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "besra/model_source.hpp"
#include "formats/encryption.hpp"
#include "formats/file_kind.hpp"

namespace besra {

/// A file's content, decrypted, and what messages call it.
struct ModelFile {
  std::string name;
  Bytes bytes;
};

/// An importer's way to a model's files, which may be on disk or in memory, and plain or encrypted.
class ModelFiles {
 public:
  using Extensions = std::initializer_list<std::string_view>;

  /// Opens the file that `source` names. Throws as identify() does.
  ModelFiles(const ModelSource& source, const Options& options);

  const ModelFile& model() const { return model_; }
  FileKind kind() const { return kind_; }
  /// Empty for a model in memory.
  const fs::path& path() const { return path_; }
  /// Where side files may be. Empty if there is no such place.
  const fs::path& folder() const { return folder_; }
  /// The model's path, or for one in memory a stand-in within folder(), to look for side files by.
  fs::path place() const { return path_.empty() ? folder_ / "model" : path_; }

  /// Whether the user gave a second file.
  bool has_weights() const { return weights_.has_value(); }
  /// The second file that the user gave, else the one beside the model that has its stem and one of
  /// `extensions`. If there is none, the error ends in `advice`.
  ModelFile partner(Extensions extensions,
                    std::string_view advice = "Name the weights with --weights") const;
  /// The same, but the only file of its kind will do whatever its stem: for formats whose two files
  /// are matched by their layers' names, so that a wrong pair is found out.
  ModelFile named_partner(Extensions extensions,
                          std::string_view advice = "Name the weights with --weights") const;
  /// The files beside the model that have one of `extensions`.
  std::vector<fs::path> beside(Extensions extensions) const;
  /// Any other file. Errors name it.
  Bytes open(const fs::path& path) const;

  /// The path that a source names; empty if it is in memory.
  static const fs::path& path_of(const ModelSource& source);

 private:
  ModelFile decrypted(std::string name, const Bytes& bytes) const;

  std::optional<Key> key_;
  fs::path path_;
  fs::path folder_;
  ModelFile model_;
  FileKind kind_{};
  std::optional<ModelFile> weights_;
};

}  // namespace besra
