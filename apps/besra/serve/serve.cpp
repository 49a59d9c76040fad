#include <malloc.h>
#include <sys/resource.h>

#include <thread>

#include "../commands.hpp"
#include "../console.hpp"
#include "../interrupt.hpp"
#include "core/module.hpp"
#include "core/thread_pool.hpp"
#include "service.hpp"

namespace besra::cli {
namespace {

void prepare_for_many_connections() {
  // Each has a thread. With a heap for each too, freed memory would pile up in all of them.
  ::mallopt(M_ARENA_MAX, available_cores());
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
}

}  // namespace

ExitStatus serve_models(const Arguments& arguments) {
  const auto& module = load_module<http::HttpModule>(
      {"http", "server module", "install libmicrohttpd, as scripts/setup does, and build again",
       "libmicrohttpd"});
  prepare_for_many_connections();
  serve::Service service(arguments);
  catch_interrupts();
  const std::string& host = arguments.server.host;
  const auto server = module.listen(host, arguments.server.port, [&](http::Request request) {
    return service.begin(std::move(request));
  });
  print_message("",
                fmt::format("serving at http://{}:{}/",
                            host.find(':') == host.npos ? host : '[' + host + ']', server->port()));
  while (!was_interrupted()) std::this_thread::sleep_for(std::chrono::milliseconds(100));

  service.admission().close();
  server->stop_listening();
  print_message("",
                fmt::format("stopping after {} unfinished requests", service.admission().inside()));
  service.admission().wait_until_empty();
  return kSuccess;
}

}  // namespace besra::cli
