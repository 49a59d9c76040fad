#include "fuzz/targets/requests.hpp"

#include "core/text.hpp"
#include "serve/responses.hpp"
#include "serve/service.hpp"
#include "support/cell_detector.hpp"

namespace besra::fuzz {
namespace {

/// It takes a picture of one pixel, so that a whole tensor fits in a short request.
fs::path write_doubler(const test::TempFolder& folder) {
  folder.write("doubler.weights", std::string(16, '\0'));
  return folder.write("doubler.cfg",
                      "[net]\nwidth=1\nheight=1\nchannels=3\n[upsample]\nstride=2\n");
}

struct Server {
  test::TempFolder folder;
  cli::Arguments arguments{.inputs = {test::write_cell_detector(folder), write_doubler(folder)},
                           .options = {.threads = 1}};
  serve::Service service{arguments};
};

http::Request parse_request(std::string_view head) {
  const std::vector<std::string_view> lines = split_lines(head);
  require(lines.size() >= 2, "has no path");
  http::Request request{.method = std::string(lines[0]),
                        .path = std::string(lines[1]),
                        .is_abandoned = [] { return false; }};
  for (std::string_view line : std::span(lines).subspan(2)) {
    const bool is_query = line.starts_with('?');
    if (is_query) line.remove_prefix(1);
    const std::size_t equals = line.find('=');
    const std::string name(line.substr(0, equals));
    if (is_query) {
      request.query[name].emplace_back(line.substr(equals + 1));
    } else {
      request.headers.emplace(name, line.substr(equals + 1));
    }
  }
  return request;
}

}  // namespace

void request(const Files& files) {
  static Server server;
  const auto exchange = server.service.begin(parse_request(files[0]));
  if (exchange->wants_body()) exchange->receive(files[1]);
  const http::Response response = exchange->respond();
  const bool is_json = response.content_type == "application/json";
  require(
      response.status != serve::kServerError && (!is_json || serve::Json::accept(response.body)),
      ErrorCode::kInternal, "{} {}", response.status, response.body);
  require(response.status == serve::kOk, "{}", response.body);
}

}  // namespace besra::fuzz
