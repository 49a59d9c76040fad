#pragma once

#include "arguments.hpp"

namespace besra::cli {

ExitStatus detect(const Arguments& arguments);
ExitStatus run(const Arguments& arguments);
ExitStatus inspect(const Arguments& arguments);
ExitStatus bench(const Arguments& arguments);
ExitStatus build(const Arguments& arguments);
ExitStatus check(const Arguments& arguments);
ExitStatus encrypt(const Arguments& arguments);
ExitStatus export_model(const Arguments& arguments);
ExitStatus eval(const Arguments& arguments);
ExitStatus serve_models(const Arguments& arguments);
ExitStatus verify(const Arguments& arguments);

}  // namespace besra::cli
