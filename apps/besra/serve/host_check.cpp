#include "host_check.hpp"

#include <netdb.h>
#include <netinet/in.h>

#include "core/error.hpp"
#include "core/text.hpp"

namespace besra::serve {
namespace {

/// HOST[:PORT], of that or of an origin.
std::string authority_of(std::string_view text) {
  if (const std::size_t scheme = text.find("://"); scheme != text.npos)
    text.remove_prefix(scheme + 3);
  if (text.ends_with('/')) text.remove_suffix(1);
  return lowercase(trim(text));
}

std::string host_of(std::string_view text) {
  std::string host = authority_of(text);
  if (host.starts_with('[')) return host.substr(1, host.find(']') - 1);
  if (host.find(':') == host.rfind(':')) host = host.substr(0, host.find(':'));
  if (host.ends_with('.')) host.pop_back();
  return host;
}

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Addresses addresses_of(const std::string& host, int flags) {
  const addrinfo wanted{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  return {::getaddrinfo(host.c_str(), nullptr, &wanted, &found) == 0 ? found : nullptr,
          ::freeaddrinfo};
}

bool is_loopback(const Addresses& address) {
  if (!address) return false;
  if (address->ai_family == AF_INET) {
    const in_addr& number = reinterpret_cast<const sockaddr_in*>(address->ai_addr)->sin_addr;
    return ntohl(number.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  const in6_addr& number = reinterpret_cast<const sockaddr_in6*>(address->ai_addr)->sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&number) ||
         (IN6_IS_ADDR_V4MAPPED(&number) && number.s6_addr[12] == IN_LOOPBACKNET);
}

}  // namespace

HostCheck::HostCheck(const cli::ServerArguments& server)
    : is_on_(!server.allowed_hosts.empty() || is_loopback(addresses_of(server.host, 0))),
      own_name_(host_of(server.host)) {
  for (const std::string& name : server.allowed_hosts) {
    const std::string& host = *allowed_.insert(host_of(name)).first;
    require(!host.empty() && host.find_first_of("*/ ") == host.npos, ErrorCode::kInvalidArgument,
            "--allow-host takes one host's name, not '{}'", name);
  }
}

std::string HostCheck::objection(const http::Request& request) const {
  if (!is_on_) return {};
  const std::string stated = request.header("host");
  const std::string host = host_of(stated);
  // A name is never looked up: the point is that it may lie. Browsers always send one.
  const bool is_own = stated.empty() || host == own_name_ || host == "localhost" ||
                      host.ends_with(".localhost") ||
                      is_loopback(addresses_of(host, AI_NUMERICHOST));
  if (!is_own && !allowed_.contains(host))
    return fmt::format("the Host '{}' is not this server's: see --allow-host", stated);
  const std::string origin = request.header("origin");
  if (origin.empty() || authority_of(origin) == authority_of(stated) ||
      allowed_.contains(host_of(origin)))
    return {};
  return fmt::format("the Origin '{}' is not this server's: see --allow-host", origin);
}

}  // namespace besra::serve
