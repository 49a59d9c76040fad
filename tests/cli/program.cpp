#include "cli/program.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include <cstdlib>

#include "core/text.hpp"

namespace besra::test {

Outcome ProgramTest::besra(const std::string& arguments) const {
  const std::string command = fmt::format("cd '{}' && (LC_ALL=C '{}' {}) >.out 2>.errors",
                                          folder_.path().string(), BESRA_PROGRAM, arguments);
  const int status = std::system(command.c_str());
  return {WEXITSTATUS(status), read_text(folder_ / ".out"), read_text(folder_ / ".errors")};
}

}  // namespace besra::test
