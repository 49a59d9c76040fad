#pragma once

#include <string>
#include <string_view>

namespace besra {

/// Whether `text` has a scheme and "://".
bool is_url(std::string_view text);

/// What may be shown of a URL: its scheme, host and port, and as much of its path as is everyday
/// words, such as /live/stream2. Cameras and services keep passwords and keys in all the rest.
std::string public_name(std::string_view url);

/// The same for what names no file, and may be a URL that has lost its scheme, or a slash as a path
/// does. Any other name stays as it is.
std::string public_name_of_missing(const std::string& name);

/// Throws if an output's name is a URL, whose secrets would become the names of folders.
void refuse_url(const std::string& output);

/// `text` with the public name of each URL in it. A URL ends at white space.
std::string without_secrets(std::string_view text);

}  // namespace besra
