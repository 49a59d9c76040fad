#include "formats/file_kind.hpp"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <cstring>

#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/engine/container.hpp"
#include "image/formats.hpp"

namespace besra {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kSniffedBytes = std::size_t{1} << 16;

constexpr std::string_view kCheckpoint =
    "is a PyTorch checkpoint or another Python pickle, which only its own Python code can run. "
    "Export it to ONNX: `yolo export model=FILE format=onnx` for Ultralytics, `python export.py "
    "--weights FILE --include onnx` for YOLOv5, or else torch.onnx.export";
constexpr std::string_view kPlan =
    "is a TensorRT plan, which only runs on the TensorRT version and GPU that built it. Give "
    "Besra the ONNX file that it was built from, or export one: `yolo export format=onnx`";
constexpr std::string_view kPicture = "is a picture, not a model. Name the model first";
constexpr std::string_view kArchive =
    "is a compressed archive. Unpack it, and name the model in it";

struct Signature {
  std::size_t offset;
  std::string_view bytes;
  std::string_view message;
};

constexpr Signature kRefused[] = {
    {0, "\x80\x02", kCheckpoint},
    {0, "\x80\x03", kCheckpoint},
    {0, "\x80\x04\x95", kCheckpoint},
    {0, "\x80\x05\x95", kCheckpoint},
    {0, "ptrt", kPlan},
    {0, "ftrt", kPlan},
    {4, "ftyp", "is a video or a picture, not a model. Name the model first"},
    {0, "PK\x03\x04", kArchive},
    {0, "\x1F\x8B\x08", kArchive},
    {0, "\xFD\x37zXZ", kArchive},
    {0, "7z\xBC\xAF", kArchive},
    {257, "ustar", kArchive},
    {4, "ORTM", "is in ONNX Runtime's own format. Give Besra the ONNX file that it was made from"},
    {0, "\x89HDF", "is a Keras or other HDF5 file. Convert the model to ONNX with tf2onnx"},
    {0, "7767517", "is an ncnn model. Give Besra the ONNX or Darknet model that it was made from"},
    {0, "RKNN", "is an RKNN model. Give Besra the ONNX file that it was made from"},
    {0, "GGUF", "is a GGUF file, which Besra does not read. Export the model to ONNX"},
    {0, "\x93NUMPY", "is a NumPy array, not a model"},
};

[[noreturn]] void refuse(std::string_view message) { fail(ErrorCode::kUnsupported, "{}", message); }

bool has_at(std::string_view data, std::size_t offset, std::string_view bytes) {
  return offset <= data.size() && data.substr(offset).starts_with(bytes);
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// The little-endian word at `index`; all ones past the end.
std::uint32_t word(std::string_view data, std::size_t index) {
  std::uint32_t value = ~0U;
  if (data.size() >= 4 * (index + 1)) std::memcpy(&value, data.data() + 4 * index, 4);
  return value;
}

bool is_binary(unsigned char c) { return c < '\t' || (c > '\r' && c < 26); }
bool is_text(std::string_view start) { return std::ranges::none_of(start, is_binary); }

/// The field is TensorFlow's first node, Paddle's first block, or the name of a Caffe network.
FileKind identify_by_first_field(std::string_view data) {
  std::size_t end_of_size = 1;
  while (end_of_size < data.size() && (data[end_of_size] & 0x80) != 0) ++end_of_size;
  if (has_at(data, end_of_size + 1, "\x0A")) return FileKind::kTensorFlowGraph;
  if (has_at(data, end_of_size + 1, "\x08")) return FileKind::kPaddle;
  return FileKind::kCaffeWeights;
}

/// With a small version, and then the tag of another field of a model.
bool opens_as_onnx(std::string_view data) {
  constexpr std::string_view kTags = "\x12\x1A\x22\x28\x32\x3A\x42\x72\xA2\xCA";
  return data.size() > 2 && data[0] == '\x08' && static_cast<unsigned char>(data[1]) < ' ' &&
         contains(kTags, data.substr(2, 1));
}

FileKind identify_binary(std::string_view data) {
  if (has_at(data, 4, "TFL3")) return FileKind::kTfLite;
  if (data.starts_with("\0B<"sv)) return FileKind::kKaldi;
  if (word(data, 0) + word(data, 1) + word(data, 2) + word(data, 3) == 0 &&
      has_at(data, 20, "\x08")) {
    refuse("holds a Paddle model's parameters. Name its .pdmodel");
  }
  if (word(data, 0) < 2000 && word(data, 1) < 2000 && word(data, 2) < 2000) {
    return FileKind::kDarknetWeights;
  }
  if (word(data, 1) == 0 && has_at(data, 8, "{")) return FileKind::kSafetensors;
  // Ultralytics puts a length and that much JSON before the plan.
  if (has_at(data, 4, "{\"") && has_at(data, std::size_t{word(data, 0)} + 3, "}")) refuse(kPlan);
  // These formats' first protobuf field is a string or a message, where ONNX's is a number.
  if (data.starts_with('\x0A')) return identify_by_first_field(data);
  if (data.starts_with("\xA2\x06") || data.starts_with('\x1A')) return FileKind::kCaffeWeights;
  require(data.size() < INT_MAX, ErrorCode::kLimitExceeded,
          "an ONNX file holds at most 2 GiB; save the weights as external data");
  return FileKind::kOnnx;
}

FileKind identify_text(std::string_view text) {
  std::vector<std::string> lines;
  for (const std::string_view line : split_lines(text)) {
    std::string packed = lowercase(line);
    std::erase_if(packed, [](char c) { return c == ' ' || c == '\t' || c == '"' || c == '\''; });
    if (!packed.empty() && packed[0] != '#' && packed[0] != ';') lines.push_back(std::move(packed));
  }
  const auto has_line = [&](std::string_view prefix) {
    return std::ranges::any_of(lines, [&](const auto& line) { return line.starts_with(prefix); });
  };
  if (lines.empty()) return FileKind::kOtherText;
  if (has_line("[net]") || has_line("[network]")) return FileKind::kDarknetCfg;
  if (has_line("[property]") || has_line("property:")) return FileKind::kDeepStreamConfig;
  if (has_line("[conv")) return FileKind::kDarknetCfg;
  if (has_line("[application]") || has_line("application:")) {
    refuse("configures a whole DeepStream application. Name the config-file of its [primary-gie]");
  }
  if (lines[0].starts_with('{')) return FileKind::kJson;
  if (lines.size() > 1 && lines[0].find_first_not_of("0123456789") == std::string::npos) {
    return FileKind::kWts;
  }
  if (lines[0].starts_with('<') && has_line("<net")) {
    refuse("is an OpenVINO model. Give Besra the ONNX file that it was made from");
  }
  if (lines[0].starts_with("<nnet") || lines[0].starts_with("<transitionmodel>")) {
    return FileKind::kKaldi;
  }
  std::string joined = fmt::format("{}", fmt::join(lines, ""));
  std::erase(joined, ':');
  if (contains(joined, "layer{") || contains(joined, "layers{")) return FileKind::kCaffeText;
  if (contains(joined, "node{")) return FileKind::kTensorFlowText;
  if (has_line("backbone:")) {
    refuse("describes a network for training. Export the trained model to ONNX, and name that");
  }
  return has_line("version:") || has_line("model:") ? FileKind::kBesraConfig : FileKind::kOtherText;
}

struct TextFormat {
  FileKind kind;
  std::string_view extension;
  std::string_view name;
  std::string_view opening;
};

constexpr TextFormat kTextFormats[] = {
    {FileKind::kDarknetCfg, ".cfg", "Darknet cfg", "[net] section"},
    {FileKind::kCaffeText, ".prototxt", "Caffe prototxt", "layer"},
    {FileKind::kTensorFlowText, ".pbtxt", "TensorFlow text graph", "node"},
    {FileKind::kDeepStreamConfig, "", "DeepStream config", ""},
    {FileKind::kBesraConfig, "", "Besra config", ""}};

[[noreturn]] void refuse_binary_bytes(std::string_view start, const TextFormat& format) {
  const auto* first = std::ranges::find_if(start, is_binary);
  fail(ErrorCode::kInvalidData,
       "line {}: this {} is damaged: it has the byte 0x{:02x}, which is no text",
       std::count(start.begin(), first, '\n') + 1, format.name, static_cast<unsigned char>(*first));
}

/// What is left of a file that is not all text may show that it once was.
void refuse_damaged_text(std::string_view start) {
  std::string whole_lines;
  for (const std::string_view line : split_lines(start)) {
    if (is_text(line)) whole_lines.append(line).push_back('\n');
  }
  // A crash leaves blocks of zeros, of any length.
  if (2 * std::ssize(whole_lines) < std::ssize(start) - std::ranges::count(start, '\0')) return;
  const auto* format =
      std::ranges::find(kTextFormats, identify_text(whole_lines), &TextFormat::kind);
  if (format != std::end(kTextFormats)) refuse_binary_bytes(start, *format);
}

/// Only where the content shows nothing does the name say what the file should have been.
void refuse_by_name(const fs::path& name, std::string_view start) {
  const std::string extension = lowercase(name.extension().string());
  const auto* format = std::ranges::find(kTextFormats, extension, &TextFormat::extension);
  if (extension.empty() || format == std::end(kTextFormats)) return;
  if (!is_text(start)) refuse_binary_bytes(start, *format);
  fail(ErrorCode::kInvalidData, "this {} is damaged, or is none: it has no {}", format->name,
       format->opening);
}

}  // namespace

void refuse_placeholder(const Bytes& bytes) {
  require(bytes.size() > 0, "is empty; if it was downloaded, download it again");
  const std::string_view start = without_byte_order_mark(bytes.text().substr(0, 1024));
  require(!start.starts_with("version https://git-lfs."),
          "is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository");
  const std::vector<std::string_view> lines = split_lines(start);
  const auto first = std::ranges::find_if(lines, [](auto line) { return !trim(line).empty(); });
  if (first == lines.end()) return;
  const std::string opening = lowercase(trim(*first));
  require(!opening.starts_with("<!doctype html") && !opening.starts_with("<html"),
          "line {}: this is a web page (HTML), saved in the file's place. Download the file again, "
          "by its raw or direct link",
          first - lines.begin() + 1);
}

FileKind identify(const Bytes& bytes, const fs::path& name) {
  refuse_placeholder(bytes);
  if (engine::is_engine(bytes)) return FileKind::kEngine;
  const std::string_view data = bytes.text();
  const std::string_view start = data.substr(0, kSniffedBytes);
  if (data.starts_with("PK\x03\x04") && contains(start, ".pkl")) refuse(kCheckpoint);
  // First, because the length that opens a safetensors file can look like a short signature.
  if (word(data, 1) == 0 && has_at(data, 8, "{\"")) return FileKind::kSafetensors;
  const bool text = is_text(start);
  for (const Signature& signature : kRefused) {
    // Further in, a text file can hold any word by chance.
    if ((signature.offset == 0 || !text) && has_at(data, signature.offset, signature.bytes)) {
      refuse(signature.message);
    }
  }
  if (!text && has_picture_signature(start)) refuse(kPicture);
  // An ONNX file's metadata may hold any text.
  if (!text && !opens_as_onnx(data)) refuse_damaged_text(without_byte_order_mark(start));
  const FileKind kind =
      text ? identify_text(without_byte_order_mark(start)) : identify_binary(data);
  const bool is_guess = kind == FileKind::kOtherText || kind == FileKind::kDarknetWeights ||
                        kind == FileKind::kCaffeWeights ||
                        (kind == FileKind::kOnnx && !opens_as_onnx(data));
  if (is_guess) refuse_by_name(name, start);
  return kind;
}

}  // namespace besra
