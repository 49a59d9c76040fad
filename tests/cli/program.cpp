#include "cli/program.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include <cstdlib>

#include "core/text.hpp"

namespace besra::test {

Outcome ProgramTest::shell(const std::string& commands) const {
  const std::string command =
      fmt::format("cd '{}' && export LC_ALL=C besra='{}' && ({}) >.out 2>.errors",
                  folder_.path().string(), BESRA_PROGRAM, commands);
  const int status = std::system(command.c_str());
  return {WEXITSTATUS(status), read_text(folder_ / ".out"), read_text(folder_ / ".errors")};
}

}  // namespace besra::test
