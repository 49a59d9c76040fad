#include <map>
#include <sstream>

#include "core/error.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"
#include "eval/data_set.hpp"
#include "formats/label_files.hpp"
#include "image/image_files.hpp"

namespace besra {
namespace {

constexpr std::size_t kDotaCoordinates = 8;

Object polygon_object(std::span<const double> values) {
  Object object;
  Polygon& polygon = object.polygons.emplace_back();
  for (std::size_t i = 0; i < values.size(); i += 2) polygon.push_back({values[i], values[i + 1]});
  object.box = bounds_of(polygon);
  object.area = area_of(polygon);
  return object;
}

/// `values` follow the class: a box and perhaps its keypoints, or a polygon.
Object yolo_object(std::span<const double> values, std::size_t keypoints) {
  const std::size_t extras = values.size() - 4;
  const std::size_t stride = keypoints > 0 && extras % keypoints == 0 ? extras / keypoints : 0;
  const bool has_keypoints = stride == 2 || stride == 3;
  // Objects may stick out of the picture, but not by its own size.
  for (std::size_t i = 0; i < (has_keypoints ? 4 : values.size()); ++i) {
    require(values[i] >= -1 && values[i] <= 2, "{} is not a fraction of the image's size",
            values[i]);
  }
  if (extras > 1 && !has_keypoints) {
    require(values.size() % 2 == 0, "{} numbers are no polygon, and no box with {} keypoints",
            values.size(), keypoints);
    return polygon_object(values);
  }
  require(values[2] >= 0 && values[3] >= 0, "the box's size is negative");
  Object object{.box = {values[0] - values[2] / 2, values[1] - values[3] / 2, values[2], values[3]},
                .area = values[2] * values[3]};
  for (std::size_t i = 4; has_keypoints && i < values.size(); i += stride) {
    const bool labelled = stride == 3 ? values[i + 2] > 0 : values[i] > 0 || values[i + 1] > 0;
    object.landmarks.push_back({{values[i], values[i + 1]}, labelled});
  }
  return object;
}

class Reader {
 public:
  Reader(const std::vector<std::string>& class_names, int keypoints)
      : numbered_(class_names.size()), keypoints_(keypoints) {
    for (const std::string& name : class_names) add_category(name);
  }

  void read(const fs::path& file, Sample& sample) {
    const std::string text = read_text(file);
    int number = 0;
    for (const std::string_view line : split_lines(text)) {
      with_context(fmt::format("{}: line {}", file.string(), ++number),
                   [&] { read_line(line, sample); });
    }
  }

  std::vector<Category> categories;

 private:
  int add_category(const std::string& name) {
    categories.push_back({std::ssize(categories), name});
    return by_name_.emplace(comparable(name), categories.size() - 1).first->second;
  }

  void read_line(std::string_view line, Sample& sample) {
    const std::string start = lowercase(trim(line));
    if (start.empty() || start[0] == '#' || start.starts_with("imagesource") ||
        start.starts_with("gsd"))
      return;
    std::istringstream stream{std::string(line)};
    const std::vector<std::string> words{std::istream_iterator<std::string>(stream), {}};
    std::vector<double> values;
    for (const std::string& word : words) {
      const auto value = to_number<double>(word);
      if (!value) break;
      values.push_back(checked_coordinate(*value));
    }
    const bool is_yolo = values.size() == words.size() && values.size() >= 5;
    require(is_yolo || (values.size() == kDotaCoordinates && words.size() <= kDotaCoordinates + 2),
            "expected 'class cx cy width height' or a polygon, as for YOLO, or DOTA's eight "
            "coordinates and a name");
    require(sample.objects.empty() || sample.relative == is_yolo, "mixes YOLO's and DOTA's lines");
    sample.relative = is_yolo;
    sample.objects.push_back(is_yolo ? read_yolo(values) : read_dota(values, words));
  }

  Object read_yolo(std::span<const double> values) const {
    const int id = static_cast<int>(values[0]);
    require(id == values[0] && id >= 0 && id < numbered_,
            "there is no class {}: there are {}, counted from 0", values[0], numbered_);
    Object object = yolo_object(values.subspan(1), keypoints_);
    object.category = id;
    return object;
  }

  Object read_dota(std::span<const double> values, const std::vector<std::string>& words) {
    Object object = polygon_object(values);
    const std::string& name = words[kDotaCoordinates];
    const auto known = by_name_.find(comparable(name));
    object.category = known != by_name_.end() ? known->second : add_category(name);
    object.ignored = words.size() > kDotaCoordinates + 1 && words.back() != "0";
    return object;
  }

  std::size_t numbered_;
  int keypoints_;
  std::map<std::string, int> by_name_;
};

/// The label files by their image's stem. "a.dota.txt" serves "a.png" if there is no "a.txt".
std::map<fs::path, fs::path> find_label_texts(const fs::path& annotations) {
  std::vector<fs::path> files{annotations};
  if (fs::is_directory(annotations)) {
    files.assign(fs::directory_iterator(annotations), {});
    std::erase_if(
        files, [](const fs::path& file) { return lowercase(file.extension().string()) != ".txt"; });
    std::ranges::sort(files);
  }
  std::map<fs::path, fs::path> by_stem;
  for (const fs::path& file : files) by_stem.emplace(file.stem(), file);
  for (const fs::path& file : files) {
    if (lowercase(file.stem().extension().string()) == ".dota")
      by_stem.emplace(file.stem().stem(), file);
  }
  return by_stem;
}

}  // namespace

DataSet read_text_labels(const fs::path& annotations, const fs::path& images,
                         const LabelContext& context) {
  const bool is_folder = fs::is_directory(annotations);
  const std::map<fs::path, fs::path> files = find_label_texts(annotations);
  const auto names = files.find("classes");
  Reader reader(names != files.end() ? read_label_file(names->second).lines : context.class_names,
                context.keypoints);

  DataSet data;
  bool found_any = false;
  for (const fs::path& image : list_images(images)) {
    const auto file = files.find(image.stem());
    if (file == files.end() && !is_folder) continue;
    // An image without a file shows nothing.
    Sample& sample = data.samples.emplace_back(Sample{image.stem().string(), image});
    if (file == files.end()) continue;
    reader.read(file->second, sample);
    found_any = true;
  }
  require(found_any, "{}: is not COCO's JSON, nor text labels named after an image in {}",
          annotations.string(), images.string());
  data.categories = std::move(reader.categories);
  return data;
}

}  // namespace besra
