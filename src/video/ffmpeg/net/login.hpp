#pragma once

// Basic and Digest authentication, for the RTSP requests that libcurl cannot make.

#include "video/ffmpeg/net/address.hpp"

namespace besra::video {

/// 32 hexadecimal digits that cannot be guessed.
std::string random_token();
std::string base64(std::string_view bytes);

/// The value of an Authorization header with the login of `server`. `challenge` is the value of a
/// WWW-Authenticate header, or of an Authorization header that was made for another `target`.
std::string authorization(std::string_view challenge, const Address& server,
                          std::string_view method, std::string_view target);

}  // namespace besra::video
