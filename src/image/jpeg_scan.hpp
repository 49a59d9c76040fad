#pragma once

#include <cstdint>
#include <span>

namespace besra {

/// Whether libjpeg reads a file of plain_jpeg_size() to its end marker without a single complaint.
/// Another decoder may then take its place. It decodes every Huffman code, and little else.
bool has_sound_scan(std::span<const std::uint8_t> file) noexcept;

}  // namespace besra
