#pragma once

#include "admission.hpp"
#include "fleet.hpp"
#include "host_check.hpp"
#include "http/module.hpp"
#include "metrics.hpp"

namespace besra::serve {

/// The routes of docs/server.md.
class Service {
 public:
  explicit Service(const cli::Arguments& arguments);

  std::unique_ptr<http::Exchange> begin(http::Request request);
  Admission& admission() { return admission_; }

 private:
  class Work;

  bool is_authorized(const http::Request& request) const;
  /// The answer of a route that needs no token, if it is one.
  std::optional<http::Response> open_route(const http::Request& request) const;
  std::unique_ptr<http::Exchange> model_route(http::Request request, std::string_view rest);
  http::Response detect(const std::string& model, const http::Request& request,
                        std::string_view body);
  http::Response infer(const std::string& model, const http::Request& request,
                       std::string_view body);

  const cli::Arguments& arguments_;
  HostCheck host_check_;
  std::string token_;
  Admission admission_;
  Metrics metrics_;
  Fleet fleet_;
};

}  // namespace besra::serve
