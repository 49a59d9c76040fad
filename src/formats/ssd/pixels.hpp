#pragma once

#include "detect/model.hpp"

namespace besra::ssd {

/// Caffe leaves pre-processing to the application, so most files do not state it. This sets what
/// the network shows of it, or else the custom of its kind, with its evidence.
void assume_caffe_pixels(Model& model);

/// Whether this is OpenCV's ResNet-10 face detector, from Caffe or converted to TensorFlow.
bool is_opencv_face_detector(const Network& network);

/// Sets BGR pixels, less `mean` and over `deviation`.
void state_bgr_pixels(Model& model, std::array<float, 3> mean, float deviation,
                      const Evidence& why);

}  // namespace besra::ssd
