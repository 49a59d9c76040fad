#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace besra::video {

/// How many bytes may_be_playlist() needs.
constexpr std::size_t kPlaylistSignatureBytes = 16;

/// Whether a file that starts so may be an HLS playlist or a DASH manifest.
bool may_be_playlist(std::string_view start);

/// Gives what is to stand for a URL that is "http://...", "https://..." or "//...".
using UrlMap = std::function<std::string(std::string_view)>;

/// A playlist or a manifest with each URL that names a host replaced. Other text stays as it is.
std::string with_urls_mapped(std::string text, const UrlMap& map);

}  // namespace besra::video
