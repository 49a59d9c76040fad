#pragma once

namespace besra::cli {

/// From now on, the first SIGINT or SIGTERM only asks for a stop. The next one ends the process.
void catch_interrupts();
bool was_interrupted();

}  // namespace besra::cli
