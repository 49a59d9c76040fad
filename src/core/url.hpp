#pragma once

#include <string>
#include <string_view>

namespace besra {

/// Whether `text` has a scheme and "://".
bool is_url(std::string_view text);

/// What may be shown of a URL: its scheme, host and port, and as much of its path as is everyday
/// words, such as /live/stream2. Cameras and services keep passwords and keys in all the rest.
std::string public_name(std::string_view url);

/// `text` with the public name of each URL in it. A URL ends at white space.
std::string without_secrets(std::string_view text);

}  // namespace besra
