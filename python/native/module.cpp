#include <shared_mutex>

#include "native.hpp"

namespace besra::python {

nb::object to_text(std::string_view text) {
  PyObject* decoded =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal(decoded);
}

nb::list to_texts(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(to_text(text));
  return list;
}

nb::object to_exception(const Error& error) {
  return nb::module_::import_("besra._errors")
      .attr("Error")(to_text(error.what()), static_cast<int>(error.code()));
}

std::span<const std::byte> span_of(const nb::bytes& bytes) {
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}

namespace {

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object exception = to_exception(error);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
}

std::shared_mutex log_mutex;
bool is_exiting = false;

/// A thread that asks for the GIL while the interpreter ends is killed in mid-call.
void stop_logging() {
  without_gil([] {
    const std::lock_guard lock(log_mutex);
    is_exiting = true;
  });
}

void log_to_python(LogLevel level, std::string_view message) {
  const std::shared_lock lock(log_mutex);
  if (is_exiting) return;
  const nb::gil_scoped_acquire gil;
  if (!gil) return;
  try {
    nb::module_::import_("besra._errors").attr("log")(static_cast<int>(level), to_text(message));
  } catch (nb::python_error& error) {
    // Ctrl-C may be raised in any Python code. Signalled anew, it reaches the caller's.
    if (error.matches(PyExc_KeyboardInterrupt)) return PyErr_SetInterrupt();
    error.discard_as_unraisable("besra's log");
  }
}

}  // namespace
}  // namespace besra::python

NB_MODULE(_native, module) {
  using namespace besra;
  using namespace besra::python;
  // The caches of Python's typing module keep the package alive past the interpreter's end.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  set_log_callback(log_to_python);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(stop_logging));
  module.attr("version") = to_text(version());

  nb::class_<NamedOptions>(module, "Options")
      .def(nb::init<>())
      .def("set", [](NamedOptions& options, const std::string& name,
                     const nb::bytes& value) { options.set(name, {value.c_str(), value.size()}); })
      .def(
          "set_input",
          [](NamedOptions& options, const std::string& name, Crop crop,
             const NamedOptions& preprocess) {
            options.set_input(name, rect_of(crop), preprocess);
          },
          nb::arg(), nb::arg().none(), nb::arg())
      .def("set_key", [](NamedOptions& options, const nb::bytes& key) {
        options.set_key({key.c_str(), key.size()});
      });
  bind_images(module);
  bind_models(module);
  bind_runners(module);
  bind_manager(module);
  bind_video(module);
}
