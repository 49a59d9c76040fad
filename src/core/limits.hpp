#pragma once

#include <cstdint>

/// Bounds on untrusted input, well above real use. docs/limits.md lists them for users.
namespace besra::limits {

constexpr std::int64_t kImagePixels = std::int64_t{1} << 28;
constexpr std::int64_t kImageSide = std::int64_t{1} << 20;
constexpr int kJpegScans = 500;
constexpr std::int64_t kInputSide = 16384;
constexpr std::int64_t kTensorElements = (std::int64_t{1} << 31) - 1;
constexpr int kTensorRank = 8;
constexpr std::int64_t kNodes = 200'000;
constexpr int kNesting = 32;
constexpr int kBatch = 1024;
constexpr int kThreads = 1024;
constexpr std::int64_t kTextFileBytes = std::int64_t{64} << 20;

}  // namespace besra::limits
