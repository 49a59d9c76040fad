#pragma once

#include <cstdint>

/// Bounds on untrusted input, well above real use. docs/limits.md lists them for users.
namespace besra::limits {

constexpr std::int64_t kImagePixels = std::int64_t{1} << 28;
constexpr std::int64_t kImageSide = std::int64_t{1} << 20;
/// A strip or tile of a TIFF: enough for the largest picture as one strip of 16-bit RGBA.
constexpr std::int64_t kImageBlockBytes = 8 * kImagePixels;
/// Those of a file's picture, in all its bands.
constexpr std::int64_t kImageSamples = 16 * kImagePixels;
constexpr int kJpegScans = 500;
constexpr std::int64_t kInputSide = 16384;
constexpr std::int64_t kTensorElements = (std::int64_t{1} << 31) - 1;
constexpr int kTensorRank = 8;
constexpr std::int64_t kNodes = 200'000;
constexpr int kNesting = 32;
/// Constants that a model has Besra work out or unpack, beyond what its own size accounts for.
constexpr std::int64_t kDerivedBytes = std::int64_t{1} << 30;
constexpr std::int64_t kFoldingOperations = std::int64_t{1} << 32;
/// The values that layers read, counting each round of a loop.
constexpr std::int64_t kUnrolledReads = 2'000'000;
constexpr double kAnnotationCoordinate = 2 * kImageSide;
constexpr int kBatch = 1024;
constexpr std::int64_t kTiles = 65536;
constexpr int kStreams = 1024;
constexpr int kThreads = 1024;
constexpr std::int64_t kTextFileBytes = std::int64_t{64} << 20;

}  // namespace besra::limits
