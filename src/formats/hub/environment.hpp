#pragma once

#include <string>

#include "core/file.hpp"

// The HF_* variables, read as the hub's own client reads them.
namespace besra::hub {

fs::path cache();
/// Without a slash at its end.
std::string endpoint();
/// Empty if the user has none, or does not want it sent.
std::string token();
bool offline();
bool shows_progress();
bool uses_links();
/// The seconds in HF_HUB_ETAG_TIMEOUT or HF_HUB_DOWNLOAD_TIMEOUT.
int timeout(const char* variable);

}  // namespace besra::hub
