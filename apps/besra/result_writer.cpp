#include "result_writer.hpp"

#include "console.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace besra::cli {
namespace {

std::string video_stem(const fs::path& source) {
  std::string name = source.string();
  const std::size_t scheme = name.find("://");
  if (scheme == name.npos) return source.stem().string();
  // Cameras differ by their hosts more than by their paths.
  name = name.substr(scheme + 3, 100);
  name = name.substr(0, name.find('?'));
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

}  // namespace

ResultWriter::ResultWriter(const Arguments& arguments, const std::vector<fs::path>& sources,
                           const std::vector<std::string>& labels)
    : arguments_(arguments),
      labels_(labels),
      has_many_sources_(sources.size() > 1),
      picture_names_(arguments.draw_folder, sources),
      label_names_(arguments.output_folder, sources) {}

void ResultWriter::write(const Origin& origin, const Detections& detections) {
  const fs::path source = origin.moment
                              ? fs::path(fmt::format("{}_{:06}.png", stem_of_video(origin.source),
                                                     origin.moment->frame))
                              : origin.source;
  switch (arguments_.format) {
    case Format::kJsonLines:
      return print(as_json_line(origin, detections));
    case Format::kCoco:
      for (const std::string& result : as_coco_results(source, detections, labels_)) {
        print((std::exchange(has_printed_coco_, true) ? ",\n" : "[\n") + result);
      }
      return;
    case Format::kYolo:
      if (!arguments_.output_folder.empty()) {
        return write_file(label_names_.next(source, ".txt"), bytes_of(as_yolo_lines(detections)));
      }
      if (has_many_sources_ || origin.moment)
        print(fmt::format("# {}\n", printable(source.string())));
      return print(as_yolo_lines(detections));
    default:
      return print(as_table(origin, detections));
  }
}

void ResultWriter::write_picture(const fs::path& source, Image& image,
                                 const Detections& detections) {
  const std::string extension = source.extension().string();
  const std::string kind = lowercase(extension);
  const bool writable = kind == ".jpg" || kind == ".jpeg" || kind == ".png";
  draw(image, detections);
  write_image(picture_names_.next(source, writable ? extension : ".png"), image);
}

fs::path ResultWriter::name_video(const fs::path& source) {
  return picture_names_.next(stem_of_video(source) + ".mp4", ".mp4");
}

const std::string& ResultWriter::stem_of_video(const fs::path& source) {
  const auto [entry, is_new] = video_stems_.try_emplace(source);
  if (is_new) entry->second = video_names_.next(video_stem(source) + ".mp4", ".mp4").stem();
  return entry->second;
}

void ResultWriter::finish() const {
  if (arguments_.format == Format::kCoco) print(has_printed_coco_ ? "\n]\n" : "[]\n");
}

}  // namespace besra::cli
