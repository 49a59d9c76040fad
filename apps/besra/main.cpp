#include "arguments.hpp"
#include "besra/error.hpp"
#include "console.hpp"

int main(int count, char** words) {
  using namespace besra::cli;
  try {
    note_secrets({words + 1, words + count});
    const auto parsed = parse_arguments(count, words);
    if (const auto* status = std::get_if<ExitStatus>(&parsed)) return *status;
    show_library_messages();
    const auto& arguments = std::get<Arguments>(parsed);
    return arguments.command(arguments);
  } catch (const besra::Error& error) {
    print_message("error: ", error.what());
    return error.code() == besra::ErrorCode::kInvalidArgument ? kWrongUsage : kFailure;
  } catch (const std::exception& error) {
    print_message("error: ", error.what());
    return kFailure;
  }
}
