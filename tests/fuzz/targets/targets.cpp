#include "fuzz/targets/targets.hpp"

#include "eval/data_set.hpp"
#include "formats/deepstream/deepstream.hpp"
#include "formats/kaldi/ark.hpp"
#include "formats/label_files.hpp"
#include "formats/npy/npy.hpp"
#include "formats/paddle/infer_config.hpp"
#include "formats/tokenizer/tokenizer_files.hpp"
#include "formats/transformers/safetensors.hpp"
#include "fuzz/targets/models.hpp"
#include "fuzz/targets/requests.hpp"
#include "quantize/table.hpp"
#include "support/files.hpp"

namespace besra::fuzz {
namespace {

const test::TempFolder& scratch() {
  static const test::TempFolder folder;
  return folder;
}

/// Besra's own, DeepStream's with the file of labels or thresholds that it names, or Paddle's.
void config(const Files& files) {
  if (files[0].find("[property]") != std::string_view::npos) {
    scratch().write("named.txt", files[1]);
    read_deepstream_config(copy_of(bytes_of(files[0])), scratch().path(), {});
  } else if (files[0].find("Preprocess") != std::string_view::npos) {
    Model model{.network = {.inputs = {{.name = "image"}}}};
    apply_infer_config(model, scratch().write("infer_cfg.yml", files[0]).parent_path());
    place(*model.preprocess, {64, 32});
  } else {
    draft_config(read_config(copy_of(bytes_of(files[0])), scratch().path()), nullptr,
                 scratch().path());
  }
}

/// A list of names, or a .data file and the list that it names.
void labels(const Files& files) {
  scratch().write("model.names", files[1]);
  const fs::path file = scratch().write("model.data", files[0]);
  find_label_files(file);
  read_label_file(file);
}

void calibration_table(const Files& files) {
  quantize::format_table(quantize::parse_table(copy_of(bytes_of(files[0])).text()), {});
}

/// COCO's JSON, or YOLO's or DOTA's lines.
void annotations(const Files& files) {
  const fs::path images = scratch().write("images/a.jpg", "").parent_path();
  const DataSet data =
      read_data_set(scratch().write("a.txt", files[0]), images, {{"cat", "dog"}, 2});
  for (const Sample& sample : data.samples) objects_in(sample, sample.size.value_or(Size{64, 32}));
}

/// A NumPy file, a safetensors file or a Kaldi archive.
void arrays(const Files& files) {
  if (files[0].starts_with("\x93NUMPY")) {
    read_npy(scratch().write("array", files[0]));
  } else if (files[0].find('{') == sizeof(std::uint64_t)) {
    with_context("array", [&] { read_safetensors(copy_of(bytes_of(files[0]))); });
  } else {
    read_ark(scratch().write("array", files[0]));
  }
}

/// A text, a tokenizer_config.json, and a tokenizer.json, a vocab.txt or a vocab.json with merges.
void tokenizer(const Files& files) {
  const test::TempFolder folder;
  folder.write("tokenizer_config.json", files[1]);
  folder.write("merges.txt", files[3]);
  const char* whole = files[2].starts_with('{') ? "tokenizer.json" : "vocab.txt";
  folder.write(files[3].empty() ? whole : "vocab.json", files[2]);
  if (const auto read = read_tokenizer(folder.path())) {
    Tokenizer::deserialize(read->serialize()).encode(files[0]);
  }
}

void image(const Files& files) {
  const Bytes file = copy_of(bytes_of(files[0]));
  ImageReader reader(file.span);
  // A small file may have thousands of large frames.
  for (int page = 0; page < std::min(reader.page_count(), 4); ++page) reader.next();
}

constexpr Target kTargets[] = {
    {"onnx", onnx_model},         {"darknet", darknet_model},
    {"caffe", caffe_model},       {"tensorflow", tensorflow_model},
    {"tflite", tflite_model},     {"paddle", paddle_model},
    {"kaldi", kaldi_model},       {"transformers", transformers_model},
    {"engine", engine_file},      {"config", config},
    {"labels", labels},           {"calibration", calibration_table},
    {"annotations", annotations}, {"arrays", arrays},
    {"tokenizer", tokenizer},     {"image", image},
    {"request", request},
};

}  // namespace

Files::Files(std::string_view input) {
  for (std::size_t end = 0; (end = input.find(kSeparator)) != std::string_view::npos;) {
    files_.push_back(input.substr(0, end));
    input.remove_prefix(end + kSeparator.size());
  }
  files_.push_back(input);
}

std::span<const Target> targets() { return kTargets; }

std::optional<std::string> refusal_of(const Target& target, std::string_view input) {
  try {
    target.read(Files(input));
    return std::nullopt;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kInternal) throw;
    return error.what();
  }
}

}  // namespace besra::fuzz

/// libnetpbm loses the comments of a damaged PAM header when it jumps out of its parser.
extern "C" BESRA_API const char* __lsan_default_suppressions() { return "leak:libnetpbm.so\n"; }
