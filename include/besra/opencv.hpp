#pragma once

// Optional: OpenCV's images as Besra's. Besra itself neither includes nor links OpenCV.
#include <opencv2/core.hpp>

#include "besra/error.hpp"
#include "besra/image.hpp"

namespace besra {

/// The pixels of an 8-bit grey, BGR or BGRA matrix, or of a region of one, without a copy.
inline ImageView view_of(const cv::Mat& image) {
  const int channels = image.channels();
  if (image.dims != 2 || image.depth() != CV_8U || channels == 2 || channels > 4) {
    throw Error(ErrorCode::kInvalidArgument,
                "the cv::Mat is not an image of type CV_8UC1, CV_8UC3 or CV_8UC4");
  }
  const PixelFormat color = channels == 3 ? PixelFormat::kBgr : PixelFormat::kBgra;
  return {.format = channels == 1 ? PixelFormat::kGray : color,
          .width = image.cols,
          .height = image.rows,
          .planes = {{{image.data, static_cast<std::ptrdiff_t>(image.step[0])}}}};
}

}  // namespace besra
