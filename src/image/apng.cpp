// libpng reads no animations, so each frame is handed to it as a PNG file of its own.
#include <png.h>
#include <zlib.h>

#include <algorithm>

#include "core/error.hpp"
#include "image/codecs.hpp"
#include "image/raster/animation.hpp"

namespace besra {
namespace {

constexpr std::size_t kSignatureSize = 8;
constexpr std::size_t kSequenceNumber = 4;

struct Chunk {
  std::string_view type;
  FileBytes data;
  std::uint32_t stored_checksum = 0;

  std::uint32_t checksum() const {
    const uLong start = crc32_z(0, reinterpret_cast<const Bytef*>(type.data()), type.size());
    return data.empty() ? start : crc32_z(start, data.data(), data.size());
  }
  std::uint32_t number_at(std::size_t offset) const { return png_get_uint_32(&data[offset]); }
};

/// Takes a chunk off the front. Nothing if it is not all there.
std::optional<Chunk> take_chunk(FileBytes& rest) {
  if (rest.size() < 12) return std::nullopt;
  const std::size_t size = png_get_uint_32(rest.data());
  if (size > rest.size() - 12) return std::nullopt;
  const Chunk chunk{text_of(rest.subspan(4, 4)), rest.subspan(8, size),
                    png_get_uint_32(&rest[8 + size])};
  rest = rest.subspan(12 + size);
  return chunk;
}

void append(std::vector<std::uint8_t>& file, const Chunk& chunk) {
  const auto append_number = [&](std::uint32_t number) {
    file.resize(file.size() + 4);
    png_save_uint_32(&file[file.size() - 4], number);
  };
  append_number(chunk.data.size());
  std::ranges::copy(chunk.type, std::back_inserter(file));
  std::ranges::copy(chunk.data, std::back_inserter(file));
  append_number(chunk.checksum());
}

class Frames : public Pages {
 public:
  explicit Frames(FileBytes file) : signature_(file.first(kSignatureSize)) {
    FileBytes rest = file.subspan(kSignatureSize);
    for (;;) {
      const std::optional<Chunk> chunk = take_chunk(rest);
      require(chunk.has_value(), "the file is cut short");
      if (chunk->type == "IEND") break;
      file_away(*chunk);
    }
    require(header_.data.size() == 13, "the header is damaged");
    require(frames_.size() >= stated_count_, "the file has {} of its {} frames", frames_.size(),
            stated_count_);
    check_image_size(header_.number_at(0), header_.number_at(4));
    animation_.emplace(header_.number_at(0), header_.number_at(4));
  }

  int count() const override { return static_cast<int>(frames_.size()); }
  bool are_frames() const override { return true; }

  Raster decode(int page) override {
    const auto& [control, parts] = frames_[page];
    // The frame's size takes the place of the canvas's.
    std::vector<std::uint8_t> header(header_.data.begin(), header_.data.end());
    std::ranges::copy(control.data.subspan(kSequenceNumber, 8), header.begin());
    std::vector<std::uint8_t> file(signature_.begin(), signature_.end());
    append(file, {"IHDR", header});
    for (const Chunk& chunk : shared_) append(file, chunk);
    for (const FileBytes part : parts) append(file, {"IDAT", part});
    append(file, {"IEND"});
    return animation_->add(decode_png(file, true),
                           {control.number_at(12), control.number_at(16), control.data[25] != 0,
                            static_cast<Animation::Disposal>(control.data[24])});
  }

 private:
  struct Frame {
    Chunk control;
    std::vector<FileBytes> parts{};
  };

  void file_away(const Chunk& chunk) {
    constexpr std::string_view kShared[] = {"PLTE", "tRNS", "sBIT", "iCCP", "cICP", "eXIf"};
    const auto check = [&](bool is_sound) {
      require(is_sound && chunk.checksum() == chunk.stored_checksum, "a {} chunk is damaged",
              chunk.type);
    };
    if (chunk.type == "IHDR") {
      check(true);
      header_ = chunk;
    } else if (chunk.type == "acTL") {
      check(chunk.data.size() == 8);
      stated_count_ = chunk.number_at(0);
    } else if (chunk.type == "fcTL") {
      check(chunk.data.size() == 26 && chunk.data[24] <= 2);
      frames_.push_back({chunk});
    } else if (chunk.type == "fdAT") {
      check(!frames_.empty() && chunk.data.size() >= kSequenceNumber);
      frames_.back().parts.push_back(chunk.data.subspan(kSequenceNumber));
    } else if (chunk.type == "IDAT" && !frames_.empty()) {
      // Before any frame, it is a stand-in for programs that show no animations.
      check(true);
      frames_.back().parts.push_back(chunk.data);
    } else if (std::ranges::count(kShared, chunk.type) > 0) {
      check(true);
      shared_.push_back(chunk);
    }
  }

  FileBytes signature_;
  Chunk header_;
  std::size_t stated_count_ = 0;
  std::vector<Chunk> shared_;
  std::vector<Frame> frames_;
  std::optional<Animation> animation_;
};

Raster decode_still(FileBytes file) { return decode_png(file); }

}  // namespace

std::unique_ptr<Pages> open_png(FileBytes file) {
  FileBytes rest = file.subspan(std::min(kSignatureSize, file.size()));
  for (auto chunk = take_chunk(rest); chunk && chunk->type != "IDAT"; chunk = take_chunk(rest)) {
    if (chunk->type == "acTL") return std::make_unique<Frames>(file);
  }
  return open_single<decode_still>(file);
}

}  // namespace besra
