#include "service.hpp"

#include <algorithm>

#include <sodium.h>

#include "../results.hpp"
#include "core/limits.hpp"
#include "core/log.hpp"
#include "core/numbers.hpp"
#include "core/stopwatch.hpp"
#include "kserve.hpp"
#include "resolve/settings.hpp"
#include "responses.hpp"

namespace besra::serve {
namespace {

using http::Request;
using http::Response;

constexpr int kUploadSeconds = 60;
constexpr std::string_view kModels = "/v2/models/";
constexpr std::string_view kPage =
#include "page.inc"
    ;

/// An exchange whose answer is known from the headers.
class Settled final : public http::Exchange {
 public:
  explicit Settled(Response response) : response_(std::move(response)) {}
  void receive(std::string_view /*part*/) override {}
  bool wants_body() const override { return false; }
  Response respond() override { return std::move(response_); }

 private:
  Response response_;
};

std::unique_ptr<http::Exchange> settled(Response response) {
  return std::make_unique<Settled>(std::move(response));
}

Response wrong_method(const char* allowed) {
  Response response =
      error_response(kMethodNotAllowed, fmt::format("this route takes {}", allowed));
  response.headers.emplace_back("Allow", allowed);
  return response;
}

Response if_get(const Request& request, Response response) {
  const bool is_get = request.method == "GET" || request.method == "HEAD";
  return is_get ? std::move(response) : wrong_method("GET, HEAD");
}

Response page() {
  return {kOk,
          std::string(kPage),
          "text/html; charset=utf-8",
          {{"Content-Security-Policy",
            "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
            "connect-src 'self'; frame-ancestors 'none'"}}};
}

std::string read_token(const fs::path& file) {
  if (file.empty()) return {};
  std::string token(trim(read_text(file)));
  require(!token.empty() && std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; }),
          "{}: must hold a token of printable ASCII, without spaces", file.string());
  return token;
}

/// Only thresholds and prompts: no setting that names a file is within a request's reach.
DetectOptions with_query(const Request& request, const DetectorInfo& info) {
  Options all;
  DetectOptions& options = all.detect;
  const std::vector<Setting> settings = settings_of(all);
  for (const auto& [name, values] : request.query) {
    if (name == "source" || name == "page") continue;
    std::string flag = name;
    std::ranges::replace(flag, '_', '-');
    const auto setting = std::ranges::find(settings, flag, &Setting::name);
    require(setting != settings.end() && setting->group == Setting::Group::kSelection,
            "there is no parameter '{}'", name);
    for (const std::string& text :
         setting->field.repeats ? values : std::vector{request.parameter(name)}) {
      with_context(name, [&] { setting->field.read(text); });
    }
  }
  if (request.query.size() == request.query.count("source") + request.query.count("page"))
    return options;
  // A low score without these limits could keep the model busy for hours.
  constexpr int kMostBoxes = 10'000;
  const auto hold_to = [](const char* name, std::optional<int>& asked, int own) {
    const int most = own > 0 ? own : kMostBoxes;
    if (asked.value_or(0) == 0) asked = most;
    require(asked <= most, "{}: a request may ask for at most {}, not {}", name, most, *asked);
  };
  hold_to("top-k", options.top_k, info.top_k);
  hold_to("max-detections", options.max_detections, info.max_detections);
  return options;
}

/// The earlier pages are decoded on the way, so together they count as one picture.
Image decode_up_to(int page, ImageReader& reader) {
  std::int64_t pixels = 0;
  for (int earlier = 1; earlier < page; ++earlier) {
    pixels += std::ssize(reader.next()->pixels()) / 3;
    require(pixels <= limits::kImagePixels, ErrorCode::kLimitExceeded,
            "the pages before it are past the limit of {} pixels", limits::kImagePixels);
  }
  return *reader.next();
}

}  // namespace

/// A request that runs a model. It holds its place in the queue from its headers on.
class Service::Work final : public http::Exchange {
 public:
  Work(Service& service, Request request, std::string model, std::string route)
      : service_(service),
        limit_(service.arguments_.server.body_limit),
        request_(std::move(request)),
        model_(std::move(model)),
        route_(std::move(route)) {
    const std::string coding = lowercase(request_.header("content-encoding"));
    if (!coding.empty() && coding != "identity") {
      response_ = error_response(kUnsupportedMedia, "the body must not be compressed");
      return;
    }
    attempt([this] {
      const std::string stated = request_.header("content-length");
      const std::size_t size = stated.empty() ? 0 : parse_number<std::size_t>(stated, 0, SIZE_MAX);
      check_size(size);
      ticket_ = service_.admission_.enter();
      body_.reserve(size);
    });
  }

  bool wants_body() const override { return !response_; }

  void receive(std::string_view part) override {
    attempt([&] {
      check_size(body_.size() + part.size());
      require(stopwatch_.milliseconds() < 1000 * kUploadSeconds, ErrorCode::kTimedOut,
              "the body took more than {} s to arrive", kUploadSeconds);
      body_ += part;
    });
    if (!response_) return;
    std::string().swap(body_);
    ticket_.reset();
  }

  Response respond() override {
    if (!response_) {
      attempt([this] {
        const auto turn = service_.fleet_.take_turn(model_);
        require(!request_.is_abandoned(), ErrorCode::kCancelled, "the client has gone");
        const std::string body = std::move(body_);
        response_ = route_ == "detect" ? service_.detect(model_, request_, body)
                                       : service_.infer(model_, request_, body);
      });
    }
    service_.metrics_.add(model_, route_, response_->status, stopwatch_.milliseconds() / 1000);
    if (!service_.admission_.is_open()) response_->headers.emplace_back("Connection", "close");
    return std::move(*response_);
  }

 private:
  void check_size(std::size_t size) const {
    require(size <= limit_, ErrorCode::kLimitExceeded, "the body is past the limit of {} bytes",
            limit_);
  }

  template <class Step>
  void attempt(const Step& step) {
    try {
      with_context(route_, step);
    } catch (const Error& error) {
      const Status status = status_of(error.code());
      // The server's own troubles name its files and libraries, which are no client's business.
      const bool is_own = status == kServerError || error.code() == ErrorCode::kDeviceLost ||
                          error.code() == ErrorCode::kDeviceUnavailable;
      if (is_own) warn("{}", error.what());
      response_ =
          error_response(status, is_own ? "the server has failed: its log says why" : error.what());
    }
  }

  Service& service_;
  std::size_t limit_;
  Request request_;
  std::string model_;
  std::string route_;
  Stopwatch stopwatch_;
  Admission::Ticket ticket_;
  std::string body_;
  std::optional<Response> response_;
};

Service::Service(const cli::Arguments& arguments)
    : arguments_(arguments),
      host_check_(arguments.server),
      token_(read_token(arguments.server.token_file)),
      admission_(arguments.server.queue_limit),
      fleet_(arguments) {}

std::unique_ptr<http::Exchange> Service::begin(Request request) {
  if (const std::string objection = host_check_.objection(request); !objection.empty())
    return settled(error_response(kForbidden, objection));
  if (auto response = open_route(request)) return settled(if_get(request, std::move(*response)));
  if (!is_authorized(request))
    return settled(error_response(kUnauthorized, "this server needs its bearer token"));
  const std::string path = request.path;
  if (path == "/v2" || path == "/v2/") return settled(if_get(request, server_metadata()));
  if (path == "/metrics") {
    return settled(if_get(request, {kOk, metrics_.text(fleet_.readiness(), admission_.inside()),
                                    "text/plain; version=0.0.4; charset=utf-8"}));
  }
  if (path == "/v2/models" || path == kModels) {
    Json names = Json::array();
    for (const auto& model : fleet_.readiness()) names.push_back(model.first);
    return settled(if_get(request, json_response({{"models", names}})));
  }
  if (!path.starts_with(kModels))
    return settled(error_response(kNotFound, "there is no such route"));
  return model_route(std::move(request), std::string_view(path).substr(kModels.size()));
}

std::optional<Response> Service::open_route(const Request& request) const {
  if (request.path == "/") return page();
  if (request.path == "/v2/health/live") return json_response({{"live", true}});
  if (request.path != "/v2/health/ready") return std::nullopt;
  const bool is_ready =
      admission_.is_open() &&
      std::ranges::all_of(fleet_.readiness(), [](const auto& model) { return model.second; });
  // The protocol says "false" with a status of 4xx.
  return json_response({{"ready", is_ready}}, is_ready ? kOk : kBadRequest);
}

bool Service::is_authorized(const Request& request) const {
  if (token_.empty()) return true;
  constexpr std::string_view kScheme = "bearer ";
  const std::string header = request.header("authorization");
  if (!lowercase(header).starts_with(kScheme)) return false;
  const std::string_view given = trim(std::string_view(header).substr(kScheme.size()));
  return given.size() == token_.size() &&
         sodium_memcmp(given.data(), token_.data(), given.size()) == 0;
}

std::unique_ptr<http::Exchange> Service::model_route(Request request, std::string_view rest) {
  std::vector<std::string_view> words = split(rest, '/');
  const std::string model(words.front());
  const ModelInfo* info = fleet_.find(model);
  if (info == nullptr)
    return settled(error_response(kNotFound, fmt::format("there is no model '{}'", model)));
  if (words.size() >= 3 && words[1] == "versions") {
    if (words[2] != kModelVersion)
      return settled(error_response(kNotFound, "a model's only version is 1"));
    words.erase(words.begin() + 1, words.begin() + 3);
  }
  const std::string route = fmt::to_string(fmt::join(words.begin() + 1, words.end(), "/"));
  if (route.empty()) return settled(if_get(request, model_metadata(model, *info)));
  if (route == "ready") {
    const bool is_ready = admission_.is_open() && fleet_.readiness().at(model);
    return settled(if_get(request, json_response({{"name", model}, {"ready", is_ready}},
                                                 is_ready ? kOk : kBadRequest)));
  }
  if (route != "detect" && route != "infer")
    return settled(error_response(kNotFound, "there is no such route"));
  if (request.method != "POST") return settled(wrong_method("POST"));
  return std::make_unique<Work>(*this, std::move(request), model, route);
}

Response Service::detect(const std::string& model, const Request& request, std::string_view body) {
  require(!lowercase(request.header("content-type")).starts_with("multipart/"),
          "the body must be the image file itself, not a form: use curl's --data-binary @FILE");
  const DetectorInfo info = fleet_.find(model)->detector.value_or(DetectorInfo{});
  const DetectOptions options = with_query(request, info);
  ImageReader reader(bytes_of(body), {info.levels});
  const int page = !request.query.contains("page") ? 1 : with_context("page", [&] {
    return parse_number(request.parameter("page"), 1, reader.page_count());
  });
  const Image image = decode_up_to(page, reader);
  cli::Origin origin{request.parameter("source")};
  if (reader.page_count() > 1) origin.page = {page, reader.page_count()};
  return {kOk, cli::as_json_line(origin, fleet_.detect(model, image, options))};
}

Response Service::infer(const std::string& model, const Request& request, std::string_view body) {
  const ModelInfo& info = *fleet_.find(model);
  InferRequest read = read_infer_request(request, body, info);
  const std::vector<Tensor> outputs = fleet_.run(model, std::exchange(read.inputs, {}));
  return infer_response(model, info, read, outputs);
}

}  // namespace besra::serve
