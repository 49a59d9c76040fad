#include "eval/pairing.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "core/error.hpp"
#include "core/text.hpp"
#include "eval/data_yaml.hpp"
#include "eval/folding.hpp"
#include "eval/label_rows.hpp"
#include "formats/label_files.hpp"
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

bool is_dota_name(const fs::path& file) {
  return lowercase(file.stem().extension().string()) == ".dota";
}

/// Pascal VOC's, Labelme's and their like.
bool is_another_format(const fs::path& file) {
  static const std::set<std::string> extensions = {".csv", ".geojson", ".json", ".jsonl", ".mat",
                                                   ".tsv", ".xml",     ".yaml", ".yml"};
  return extensions.contains(lowercase(file.extension().string()));
}

bool is_flat(const std::vector<Placed>& files) {
  return std::ranges::none_of(files, [](const Placed& one) { return one.place.has_parent_path(); });
}

std::vector<Placed> placed(const std::vector<fs::path>& files, const fs::path& root) {
  std::vector<Placed> all;
  all.reserve(files.size());
  for (const fs::path& file : files) all.push_back(placed(file, root));
  return all;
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

  /// All that the file could be named after.
  std::span<const std::size_t> namesakes(const Placed& labels) const {
    fs::path key = fs::path(key_of(labels)).replace_extension();
    const std::vector<std::size_t>* found = look_up(key);
    if (found == nullptr && is_dota_name(labels.file)) found = look_up(key.replace_extension());
    return found != nullptr ? std::span(*found) : std::span<const std::size_t>();
  }

  /// Throws if there are several.
  std::optional<std::size_t> find(const Placed& labels) const {
    const std::span<const std::size_t> found = namesakes(labels);
    if (found.empty()) return std::nullopt;
    require(found.size() == 1, "{}: could be the labels of {} or of {}", labels.file.string(),
            images_[found.front()].file.string(), images_[found.back()].file.string());
    return found.front();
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

/// Pairs pictures with the files in a folder of labels. A picture without a file shows nothing, but
/// only if there is no sign that its labels have been missed.
class Matcher {
 public:
  /// The pictures of `images` and below, or else those of its own that are `listed`.
  Matcher(const fs::path& labels, const fs::path& images, const std::vector<fs::path>& listed)
      : labels_(labels),
        images_(images),
        is_whole_(listed.empty()),
        beside_(list_folder(images, is_whole_)),
        pictures_(placed(is_whole_ ? beside_.pictures : listed, images)) {
    require(!pictures_.empty(), "{}: this folder holds no pictures", images.string());
    for (const fs::path& file : list_folder(labels, is_whole_).files) {
      (is_text_file(file) ? texts_ : others_).push_back(placed(file, labels));
    }
    std::ranges::transform(pictures_, std::back_inserter(pairing_.pairs), unlabelled);
  }

  Pairing pair() && {
    const ImagesByName by_name(pictures_, is_flat(texts_) || is_flat(pictures_));
    std::vector<Placed> unpaired;
    for (const Placed& text : texts_) {
      if (const auto image = by_name.find(text)) {
        attach(pairing_.pairs[*image], text.file);
        note_labelled(pictures_[*image], text);
      } else {
        unpaired.push_back(text);
      }
    }
    refuse_other_formats(others_, by_name);
    refuse_other_formats(placed(beside_.files, images_), by_name);
    // A list may name only such pictures of a folder as show nothing.
    require(!labelled_.empty() || (!is_whole_ && labels_ != images_),
            "{}: holds no text labels named after an image in {}. {}", labels_.string(),
            images_.string(), kIfEmpty);
    refuse_strays(unpaired);
    refuse_other_splits();
    std::ranges::copy(others_, std::back_inserter(unpaired));
    for (const Placed& one : unpaired) {
      if (may_list_classes(one.file)) pairing_.name_files.push_back(one.file);
    }
    return std::move(pairing_);
  }

 private:
  static constexpr std::string_view kIfEmpty =
      "If the pictures show nothing, give one of them an empty .txt";

  void note_labelled(const Placed& picture, const Placed& text) {
    fs::path folder = picture.place.parent_path();
    is_mirrored_ &= folded(folder.string()) == folded(text.place.parent_path().string());
    labelled_.insert(folder);
    for (; !folder.empty(); folder = folder.parent_path()) labelled_.insert(folder);
  }

  void refuse_other_formats(const std::vector<Placed>& files, const ImagesByName& by_name) const {
    for (const Placed& one : files) {
      if (!is_another_format(one.file)) continue;
      for (const std::size_t image : by_name.namesakes(one)) {
        require(!pairing_.pairs[image].labels.empty(),
                "{}: has no text labels, and {} is in a format that is not read. Convert it, or "
                "give the picture an empty .txt if it shows nothing",
                pictures_[image].file.string(), one.file.string());
      }
    }
  }

  void refuse_strays(const std::vector<Placed>& unpaired) const {
    // The labels of what a list leaves out are no loss, unless a listed picture lacks its own.
    if (!is_whole_ && std::ranges::none_of(pairing_.pairs, &fs::path::empty, &Pair::labels)) return;
    const std::vector<Placed> all = placed(beside_.pictures, images_);
    const ImagesByName unlisted(all, true);
    std::vector<fs::path> strays;
    for (const Placed& text : unpaired) {
      if ((is_whole_ || unlisted.namesakes(text).empty()) && holds_label_rows(text.file))
        strays.push_back(text.file);
    }
    if (strays.empty()) return;
    fail(ErrorCode::kInvalidData,
         "{}: fits no picture in {}{}. Add the picture, or move the labels away",
         strays[0].string(), images_.string(),
         strays.size() > 1 ? fmt::format(", nor do {} more files of labels", strays.size() - 1)
                           : "");
  }

  /// A folder without labels shows nothing where the labels' folders mirror the pictures', unless
  /// it is a split whose labels are withheld.
  void refuse_other_splits() const {
    if (labelled_.empty()) return;
    for (const Placed& picture : pictures_) {
      fs::path folder = picture.place.parent_path();
      while (!labelled_.contains(folder)) {
        require(is_mirrored_ && !names_a_split(folder.filename()),
                "{}: has no labels in {}, so it may be another split. Name only the folder to "
                "score. {}",
                picture.file.parent_path().string(), labels_.string(), kIfEmpty);
        folder = folder.parent_path();
        if (folder.empty()) break;
      }
    }
  }

  fs::path labels_;
  fs::path images_;
  bool is_whole_;
  FolderContents beside_;
  std::vector<Placed> pictures_;
  std::vector<Placed> texts_;
  std::vector<Placed> others_;
  Pairing pairing_;
  std::set<fs::path> labelled_;  ///< The places in or below which a picture has labels.
  bool is_mirrored_ = true;
};

}  // namespace

bool names_a_split(const fs::path& name) {
  static const std::set<std::string> words = {"test",       "testing",   "train", "training",
                                              "trainval",   "unlabeled", "val",   "valid",
                                              "unlabelled", "validation"};
  const std::string text = lowercase(name.string());
  return words.contains(text.substr(0, text.find_first_not_of("abcdefghijklmnopqrstuvwxyz")));
}

Pairing pair_folders(const fs::path& labels, const fs::path& images) {
  return Matcher(labels, images, {}).pair();
}

Pairing pair_file(const fs::path& labels, const fs::path& images) {
  const std::vector<Placed> pictures = placed(list_folder(images, true).pictures, images);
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
  std::map<fs::path, std::vector<fs::path>> by_folder;
  for (const fs::path& image : std::set(images.begin(), images.end())) {
    const fs::path folder = image.has_parent_path() ? image.parent_path() : ".";
    by_folder[folder].push_back(folder / image.filename());
  }
  Pairing pairing;
  for (const auto& [folder, listed] : by_folder)
    pairing.add(Matcher(label_folder_of(folder), folder, listed).pair());
  return pairing;
}

void Pairing::add(Pairing more) {
  std::ranges::move(more.pairs, std::back_inserter(pairs));
  std::ranges::move(more.name_files, std::back_inserter(name_files));
}

}  // namespace besra
