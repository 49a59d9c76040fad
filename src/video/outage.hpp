#pragma once

// Telling a camera that is down from a source that was named wrongly.

#include "video/module.hpp"

namespace besra::video {

/// Whether it is a device, or has a scheme that is made for live video.
bool is_camera(const Source& source);

/// Whether a source that has never given a frame, and has failed with `error`, is tried again.
bool is_worth_waiting_for(const DecoderSettings& settings, const Error& error);

}  // namespace besra::video
