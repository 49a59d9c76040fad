#pragma once

namespace besra::cli {

/// From now on, the first SIGINT, SIGTERM or SIGHUP only asks for a stop. The next one ends the
/// process.
void catch_interrupts();
bool was_interrupted();
/// What must still be printed if the process is ended so. Null for nothing.
void set_last_words(const char* text);
/// Ends the process as the signal would have, so that a shell's loop around it ends too.
void end_by_interrupt();

}  // namespace besra::cli
