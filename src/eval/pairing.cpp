#include "eval/pairing.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "eval/data_yaml.hpp"
#include "eval/file_tree.hpp"
#include "eval/folding.hpp"
#include "eval/label_rows.hpp"
#include "image/folder.hpp"

namespace besra {
namespace {

/// A file, and where it lies in its data set: without the folders that only say what kind it is.
struct Placed {
  fs::path file;
  fs::path place;
};

Placed placed(const fs::path& file, const fs::path& root) {
  static const std::set<std::string> kinds = {".", "images", "jpegimages", "labels", "labeltxt"};
  fs::path place;
  for (const fs::path& part : file.parent_path().lexically_relative(root)) {
    if (!kinds.contains(lowercase(part.string()))) place /= part;
  }
  return {file, place / file.filename()};
}

bool is_text_file(const fs::path& file) { return lowercase(file.extension().string()) == ".txt"; }

bool is_flat(const std::vector<Placed>& files) {
  return std::ranges::none_of(files, [](const Placed& one) { return one.place.has_parent_path(); });
}

std::vector<Placed> images_below(const fs::path& folder) {
  std::vector<Placed> images;
  for (const fs::path& file : files_below(folder)) {
    if (looks_like_a_picture(file)) images.push_back(placed(file, folder));
  }
  require(!images.empty(), "{}: this folder holds no pictures", folder.string());
  return images;
}

/// Images, by the names that their labels may have: a.txt, a.jpg.txt or a.dota.txt.
class ImagesByName {
 public:
  /// Where one side has no subfolders, the other's say nothing.
  ImagesByName(const std::vector<Placed>& images, bool by_name_alone)
      : images_(images), by_name_alone_(by_name_alone) {
    for (std::size_t i = 0; i < images.size(); ++i) {
      const std::string whole = key_of(images[i]);
      for (const std::string& key : {whole, fs::path(whole).replace_extension().string()}) {
        exact_[key].push_back(i);
        folded_[folded(key)].push_back(i);
      }
    }
  }

  /// Throws if there are several.
  std::optional<std::size_t> find(const Placed& labels) const {
    fs::path key = fs::path(key_of(labels)).replace_extension();
    const std::vector<std::size_t>* found = look_up(key);
    if (found == nullptr && lowercase(key.extension().string()) == ".dota")
      found = look_up(key.replace_extension());
    if (found == nullptr) return std::nullopt;
    require(found->size() == 1, "{}: could be the labels of {} or of {}", labels.file.string(),
            images_[found->front()].file.string(), images_[found->back()].file.string());
    return found->front();
  }

 private:
  std::string key_of(const Placed& one) const {
    return by_name_alone_ ? one.place.filename() : one.place;
  }

  const std::vector<std::size_t>* look_up(const std::string& key) const {
    if (const auto found = exact_.find(key); found != exact_.end()) return &found->second;
    // Windows and macOS do not mind the letter case.
    const auto found = folded_.find(folded(key));
    return found != folded_.end() ? &found->second : nullptr;
  }

  const std::vector<Placed>& images_;
  bool by_name_alone_;
  std::map<std::string, std::vector<std::size_t>> exact_;
  std::map<std::string, std::vector<std::size_t>> folded_;
};

Pair unlabelled(const Placed& image) {
  return {image.file, {}, fs::path(image.place).replace_extension()};
}

bool is_dota_name(const fs::path& file) {
  return lowercase(file.stem().extension().string()) == ".dota";
}

void attach(Pair& pair, const fs::path& labels) {
  // DOTA's files may lie beside their conversions.
  if (!pair.labels.empty() && is_dota_name(labels) != is_dota_name(pair.labels)) {
    if (is_dota_name(pair.labels)) pair.labels = labels;
    return;
  }
  require(pair.labels.empty(), "{}: has labels in both {} and {}", pair.image.string(),
          pair.labels.string(), labels.string());
  pair.labels = labels;
}

/// One image without labels is common. A whole folder of them may be another split.
void mention_empty_folders(const std::vector<Pair>& pairs) {
  std::map<fs::path, bool> has_labels;
  for (const Pair& pair : pairs) has_labels[pair.image.parent_path()] |= !pair.labels.empty();
  for (const auto& [folder, has_any] : has_labels) {
    if (!has_any)
      log_at(LogLevel::kInfo, "{}: has no labels, so its images show nothing", folder.string());
  }
}

}  // namespace

bool is_class_list(const fs::path& file) {
  static const std::set<std::string> names = {"classes.txt", "classes.names", "obj.names",
                                              "_darknet.labels"};
  return names.contains(lowercase(file.filename().string()));
}

Pairing pair_folders(const fs::path& labels, const fs::path& images) {
  Pairing pairing;
  std::vector<Placed> texts;
  for (const fs::path& file : files_below(labels)) {
    if (is_class_list(file)) {
      pairing.name_files.push_back(file);
    } else if (is_text_file(file)) {
      texts.push_back(placed(file, labels));
    }
  }
  const std::vector<Placed> pictures = images_below(images);
  std::ranges::transform(pictures, std::back_inserter(pairing.pairs), unlabelled);
  const ImagesByName by_name(pictures, is_flat(texts) || is_flat(pictures));
  std::vector<fs::path> strays;
  bool found_any = false;
  for (const Placed& text : texts) {
    if (const auto image = by_name.find(text)) {
      attach(pairing.pairs[*image], text.file);
      found_any = true;
    } else if (holds_label_rows(text.file)) {
      strays.push_back(text.file);
    }
  }
  require(found_any, "{}: holds no text labels named after an image in {}", labels.string(),
          images.string());
  if (!strays.empty()) {
    fail(ErrorCode::kInvalidData,
         "{}: fits no picture in {}{}. Add the picture, or move the labels away",
         strays[0].string(), images.string(),
         strays.size() > 1 ? fmt::format(", nor do {} more files of labels", strays.size() - 1)
                           : "");
  }
  mention_empty_folders(pairing.pairs);
  return pairing;
}

Pairing pair_file(const fs::path& labels, const fs::path& images) {
  const std::vector<Placed> pictures = images_below(images);
  const auto image = ImagesByName(pictures, true).find({labels, labels.filename()});
  if (!image) {
    fail(ErrorCode::kInvalidData,
         "{}: is not COCO's JSON, nor text labels named after an image in {}", labels.string(),
         images.string());
  }
  Pair pair = unlabelled(pictures[*image]);
  pair.labels = labels;
  return {{pair}};
}

Pairing pair_list(const std::vector<fs::path>& images) {
  std::map<fs::path, std::vector<Placed>> by_folder;
  for (const fs::path& image : std::set(images.begin(), images.end()))
    by_folder[image.has_parent_path() ? image.parent_path() : "."].push_back(
        {image, image.filename()});
  Pairing pairing;
  for (const auto& [folder, pictures] : by_folder) {
    const std::size_t first = pairing.pairs.size();
    std::ranges::transform(pictures, std::back_inserter(pairing.pairs), unlabelled);
    const ImagesByName by_name(pictures, true);
    // The labels of images that are not listed belong to other splits.
    for (const auto& entry : fs::directory_iterator(label_folder_of(folder))) {
      const fs::path& file = entry.path();
      if (!is_text_file(file)) continue;
      if (const auto image = by_name.find({file, file.filename()}))
        attach(pairing.pairs[first + *image], file);
    }
  }
  mention_empty_folders(pairing.pairs);
  return pairing;
}

}  // namespace besra
