#include "result_writer.hpp"

#include "console.hpp"
#include "core/log.hpp"
#include "core/numbers.hpp"
#include "interrupt.hpp"
#include "output_names.hpp"

namespace besra::cli {
namespace {

constexpr const char* kEndOfList = "\n]\n";
constexpr const char* kEmptyList = "[]\n";

}  // namespace

ResultWriter::ResultWriter(const Arguments& arguments, std::span<const Input> inputs,
                           const std::vector<std::string>& labels, OutputGuard guard)
    : arguments_(arguments),
      labels_(labels),
      names_(output_names(inputs)),
      files_(arguments.output_folder, arguments.draw_folder, inputs, names_, std::move(guard)) {
  for (const std::string& name : names_) {
    if (const auto number = to_number<std::int64_t>(name)) ++numbers_[*number];
  }
  if (arguments.format == Format::kCoco) set_last_words(kEmptyList);
}

ResultWriter::~ResultWriter() {
  set_last_words(nullptr);
  if (is_list_open_) std::fputs(kEndOfList, stdout);
}

ImageId ResultWriter::image_id(const std::string& name) const {
  const auto number = to_number<std::int64_t>(name);
  return number && numbers_.at(*number) == 1 ? ImageId(*number) : ImageId(name);
}

void ResultWriter::write(std::size_t input, const Origin& origin, const Detections& detections) {
  const Format format = arguments_.format;
  if (format == Format::kJsonLines) return print(as_json_line(origin, detections));
  if (format == Format::kTable) return print(as_table(origin, detections));

  std::string name = names_[input];
  if (origin.moment) name = frame_name(name, origin.moment->frame);
  if (origin.page) name = page_name(name, origin.page->number);
  // These formats have no place to say so.
  if (detections.truncated && truncated_++ == 0) first_truncated_ = name;
  if (format == Format::kCoco) {
    std::string text;
    for (const std::string& result : as_coco_results(image_id(name), detections, labels_))
      text += (std::exchange(is_list_open_, true) ? ",\n" : "[\n") + result;
    print(text);
    return set_last_words(is_list_open_ ? kEndOfList : kEmptyList);
  }
  const std::string lines = as_yolo_lines(detections);
  if (!arguments_.output_folder.empty()) {
    const fs::path path = files_.label_file(name);
    write_file(path, bytes_of(lines));
    return files_.mark(path);
  }
  const bool is_part = origin.moment || origin.page;
  if (names_.size() > 1 || is_part)
    print(fmt::format("# {}\n", printable(is_part ? name + ".png" : origin.source)));
  print(lines);
}

void ResultWriter::write_picture(std::size_t input, const Origin& origin, Image& image,
                                 const Detections& detections) {
  draw(image, detections);
  const fs::path path =
      files_.drawn_file(input, origin.page ? std::optional(origin.page->number) : std::nullopt);
  write_image(path, image);
  files_.mark(path);
}

void ResultWriter::finish() {
  set_last_words(nullptr);
  if (arguments_.format == Format::kCoco)
    print(std::exchange(is_list_open_, false) ? kEndOfList : kEmptyList);
  if (truncated_ > 0) {
    warn("a limit left out boxes that passed, in {}{}: see --top-k and --max-detections",
         first_truncated_, truncated_ > 1 ? fmt::format(" and {} more", truncated_ - 1) : "");
  }
}

}  // namespace besra::cli
