#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace besra::test {

/// The Hugging Face hub on a loopback port, with the one model "owner/name". As on the real one,
/// small files redirect within the hub, and weights redirect to storage on another port.
class MockHub {
 public:
  struct Request {
    std::string method, path, range, authorization;
    bool to_storage = false;
  };
  struct Behaviour {
    std::string commit = std::string(40, 'a');
    std::map<std::string, std::string> files;
    int status = 200;                     ///< Another is the answer to everything.
    std::size_t cut = std::string::npos;  ///< The storage hangs up after this many bytes.
    bool serves_ranges = true;
    std::string extra;         ///< What the storage adds to each file.
    std::string origin;        ///< What comes before the path in a small file's redirect.
    int damaged = 0;           ///< So many downloads from the storage have a wrong last byte.
    std::string etag;          ///< If set, that of every file, in place of its hash.
    bool lists_hashes = true;  ///< When the list is asked for its blobs.
    std::string retry_after = "0";
    /// The statuses of the next requests, with 200 for the usual answer.
    std::deque<int> next_statuses;
  };

  MockHub();
  MockHub(const MockHub&) = delete;
  MockHub& operator=(const MockHub&) = delete;
  ~MockHub() { stop(); }

  std::string url() const { return hub_.url; }
  std::string storage_url() const { return storage_.url; }
  void stop();
  /// Those since the last call.
  std::vector<Request> take_requests();

  /// Locks out the server while a test changes its behaviour.
  template <class Change>
  void change(const Change& action) {
    const std::scoped_lock lock(mutex_);
    action(behaviour_);
  }

 private:
  struct Port {
    int socket = -1;
    std::string url;
    std::thread thread;
  };

  void listen(Port& port);
  void serve(int connection, bool storage);
  std::string answer(const Request& request);
  std::string answer_from_storage(const Request& request, const std::string& file);

  std::mutex mutex_;
  Behaviour behaviour_;
  std::vector<Request> requests_;
  Port storage_, hub_;
};

}  // namespace besra::test
