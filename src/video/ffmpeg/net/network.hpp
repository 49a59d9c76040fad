#pragma once

#include <curl/curl.h>

#include <atomic>
#include <mutex>

#include "video/ffmpeg/libav.hpp"
#include "video/ffmpeg/net/address.hpp"

namespace besra::video {

/// The input options that say how servers are reached and checked.
struct Security {
  bool verifies = true;
  std::string ca_file, cert_file, key_file, expected_host, proxy;

  /// Moves them out of `options`.
  static Security take_from(InputOptions& options);
  static bool has_option(std::string_view name);
};

/// Removes an option, and gives its value; empty if there is none.
std::string take_option(InputOptions& options, const std::string& name);

/// What the relays of one connection to a source share. Any thread may call it.
class Network {
 public:
  Network(Address own, Security security);

  /// The server that the user named.
  const Address& own() const { return own_; }
  const Security& security() const { return security_; }

  /// Ends every wait in the relays.
  void stop() const;
  /// Readable after stop().
  int stop_descriptor() const { return stop_.get(); }

  /// FFmpeg sees only that a relay hung up, so the cause is kept here.
  void report(const SourceError& failure);
  std::optional<SourceError> take_failure();
  bool has_failure() const;
  /// Whether a server failed its check. Then the source is not read any further.
  bool has_impostor() const { return has_impostor_; }

  /// Throws the failure of a call to `server`, which is said to have `what`.
  [[noreturn]] void fail(SourceError::Cause cause, const Address& server,
                         std::string_view what) const;

 private:
  friend class Call;
  using Multi = std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)>;

  Address own_;
  Security security_;
  Descriptor stop_;
  mutable std::mutex mutex_;
  std::optional<SourceError> failure_;
  std::atomic<bool> has_impostor_ = false;
  std::vector<Multi> idle_;  ///< They keep their connections open for the next call.
};

/// What a wait throws after Network::stop().
struct Stopped {};

/// One request or connection of libcurl's, to a server whose certificate and name it checks.
class Call {
 public:
  enum class Use { kRequest, kConnection };

  Call(Network& network, Address server, Use use = Use::kRequest);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  CURL* handle() const { return easy_.get(); }
  const Address& server() const { return server_; }

  template <class Value>
  void set(CURLoption option, Value value) {
    check(curl_easy_setopt(handle(), option, value));
  }
  void set(CURLoption option, const std::string& value) { set(option, value.c_str()); }
  /// Adds a line to an option that is a list.
  void add(CURLoption option, const std::string& line);

  /// Goes on until `is_enough` says so, or to the end. Gives the result at the end.
  std::optional<CURLcode> run(const std::function<bool()>& is_enough);
  /// Throws a SourceError for all but CURLE_OK.
  void check(CURLcode result) const;

 protected:
  /// Sends the request to a port on loopback, which takes it to the server.
  void divert_to(int port);

 private:
  using List = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

  void aim();
  void secure();

  Network& network_;
  Address server_;
  Use use_;
  std::array<char, CURL_ERROR_SIZE> detail_{};
  std::map<CURLoption, List> lists_;
  Network::Multi multi_{nullptr, curl_multi_cleanup};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{curl_easy_init(), curl_easy_cleanup};
  bool is_started_ = false;
  std::optional<CURLcode> result_;
};

/// What an answer of 300 or more from an HTTP server means for a source.
SourceError::Cause cause_of_status(long status);

}  // namespace besra::video
