#include "formats/hub/http.hpp"

#include <curl/curl.h>
#include <dlfcn.h>

#include <cstdlib>
#include <exception>
#include <memory>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/url.hpp"

namespace besra {
namespace {

/// libcurl brings some thirty libraries with it, which would add milliseconds to every start.
struct Curl {
  void* library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);

  template <class Function>
  Function* find(const char* name) const {
    void* symbol = library != nullptr ? dlsym(library, name) : nullptr;
    require(symbol != nullptr, ErrorCode::kUnsupported,
            "downloads need libcurl.so.4 (the package libcurl4), which cannot be loaded");
    return reinterpret_cast<Function*>(symbol);
  }

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name being declared.
#define BESRA_CURL_FUNCTION(name) \
  decltype(&curl_##name) name = find<decltype(curl_##name)>("curl_" #name)
  BESRA_CURL_FUNCTION(global_init);
  BESRA_CURL_FUNCTION(easy_init);
  BESRA_CURL_FUNCTION(easy_setopt);
  BESRA_CURL_FUNCTION(easy_perform);
  BESRA_CURL_FUNCTION(easy_getinfo);
  BESRA_CURL_FUNCTION(easy_strerror);
  BESRA_CURL_FUNCTION(easy_escape);
  BESRA_CURL_FUNCTION(easy_cleanup);
  BESRA_CURL_FUNCTION(getdate);
  BESRA_CURL_FUNCTION(free);
#undef BESRA_CURL_FUNCTION
  // NOLINTEND(bugprone-macro-parentheses)

  Curl() { global_init(CURL_GLOBAL_DEFAULT); }
};

const Curl& curl() {
  static const Curl loaded;
  return loaded;
}

class Transfer {
 public:
  explicit Transfer(const HttpRequest& request) {
    if (!handle_) throw std::bad_alloc();
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_REDIR_PROTOCOLS_STR, request.url.starts_with("https:") ? "https" : "http,https");
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_USERAGENT, "besra");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, long{request.patience});
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, long{request.patience});
    set(CURLOPT_HEADERFUNCTION, on_header);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, on_body);
    set(CURLOPT_WRITEDATA, this);
    if (request.first_byte > 0) set(CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
    if (!request.token.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request.token.c_str());
    }
    // Those that the hub's own client honours; the last one that is set wins.
    for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
      const char* bundle = std::getenv(name);
      if (bundle != nullptr && *bundle != 0) set(CURLOPT_CAINFO, bundle);
    }
  }

  HttpResponse head() {
    set(CURLOPT_NOBODY, 1L);
    return perform();
  }

  HttpResponse get(const HttpSink& sink) {
    sink_ = sink;
    set(CURLOPT_FOLLOWLOCATION, 1L);
    return perform();
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    const CURLcode code = curl().easy_setopt(handle_.get(), option, value);
    require(code == CURLE_OK, ErrorCode::kIo, "libcurl: {}", curl().easy_strerror(code));
  }

  int status() const {
    long code = 0;
    curl().easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &code);
    return static_cast<int>(code);
  }

  HttpResponse perform() {
    set(CURLOPT_ERRORBUFFER, message_);
    const CURLcode code = curl().easy_perform(handle_.get());
    if (thrown_) std::rethrow_exception(thrown_);
    response_.status = status();
    if (code != CURLE_OK) {
      response_.failure = without_secrets(message_[0] != 0 ? message_ : curl().easy_strerror(code));
    }
    return std::move(response_);
  }

  /// Keeps exceptions from unwinding through C.
  template <class Action>
  std::size_t guarded(std::size_t size, const Action& action) noexcept {
    try {
      action();
      return size;
    } catch (...) {
      thrown_ = std::current_exception();
      return size + 1;
    }
  }

  static std::size_t on_header(char* data, std::size_t /*one*/, std::size_t size, void* user) {
    auto& self = *static_cast<Transfer*>(user);
    return self.guarded(size, [&] {
      const std::string_view line(data, size);
      if (line.starts_with("HTTP/")) self.response_.headers.clear();
      const std::size_t colon = line.find(':');
      if (colon == std::string_view::npos) return;
      self.response_.headers[lowercase(line.substr(0, colon))] = trim(line.substr(colon + 1));
    });
  }

  static std::size_t on_body(char* data, std::size_t /*one*/, std::size_t size, void* user) {
    auto& self = *static_cast<Transfer*>(user);
    return self.guarded(size, [&] {
      if (self.status() / 100 == 2) self.sink_(self.status(), {data, size});
    });
  }

  char message_[CURL_ERROR_SIZE] = "";
  HttpSink sink_;
  HttpResponse response_;
  std::exception_ptr thrown_;
  std::unique_ptr<CURL, void (*)(CURL*)> handle_{curl().easy_init(), curl().easy_cleanup};
};

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

HttpResponse http_get(const HttpRequest& request, const HttpSink& sink) {
  return Transfer(request).get(sink);
}

HttpResponse http_head(const HttpRequest& request) { return Transfer(request).head(); }

std::optional<std::int64_t> parse_http_date(const std::string& text) {
  const std::time_t time = curl().getdate(text.c_str(), nullptr);
  return time >= 0 ? std::optional<std::int64_t>(time) : std::nullopt;
}

std::string url_escaped(std::string_view path) {
  std::vector<std::string> parts;
  for (const std::string_view part : split(path, '/')) {
    const std::unique_ptr<char, void (*)(void*)> escaped(
        curl().easy_escape(nullptr, std::string(part).c_str(), 0), curl().free);
    if (!escaped) throw std::bad_alloc();
    parts.emplace_back(escaped.get());
  }
  return fmt::format("{}", fmt::join(parts, "/"));
}

}  // namespace besra
