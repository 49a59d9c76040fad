#pragma once

#include "arguments.hpp"

namespace besra::cli {

ExitStatus detect(const Arguments& arguments);
ExitStatus run(const Arguments& arguments);
ExitStatus inspect(const Arguments& arguments);
ExitStatus bench(const Arguments& arguments);

}  // namespace besra::cli
