#pragma once

#include <set>
#include <string>

#include "../arguments.hpp"
#include "http/module.hpp"

namespace besra::serve {

/// Keeps web pages away from a server on loopback: a browser sends their requests there too, under
/// the page's Origin, or under its Host once that name has been made to resolve to 127.0.0.1.
class HostCheck {
 public:
  /// On another address, the server's names are known only if some are allowed.
  explicit HostCheck(const cli::ServerArguments& server);

  /// Why the request is refused; empty if it is not.
  std::string objection(const http::Request& request) const;

 private:
  bool is_on_;
  std::string own_name_;
  std::set<std::string> allowed_;
};

}  // namespace besra::serve
