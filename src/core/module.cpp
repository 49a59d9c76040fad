#include "core/module.hpp"

#include <dlfcn.h>
#include <link.h>

#include "core/file.hpp"

namespace besra {
namespace {

/// The folder of the library or program that this code is in.
fs::path own_folder() {
  static constexpr char kInThisFile = 0;
  Dl_info info{};
  link_map* object = nullptr;
  ::dladdr1(&kInThisFile, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  const bool is_program = object == nullptr || *object->l_name == '\0';
  return fs::weakly_canonical(is_program ? "/proc/self/exe" : object->l_name).parent_path();
}

fs::path find_module(const ModuleName& module) {
  const std::string file = fmt::format("libbesra_{}.so", module.name);
  const fs::path folder = own_folder();
  const fs::path libraries = folder.parent_path() / "lib";
  for (const fs::path& place : {folder, libraries}) {
    if (fs::exists(place / file)) return place / file;
  }
  fail(ErrorCode::kDeviceUnavailable, "this build of Besra has no {} ({} is not in {}): {}",
       module.title, file, libraries.string(), module.to_build);
}

}  // namespace

void* find_module_entry(const ModuleName& module) {
  const fs::path path = find_module(module);
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(ErrorCode::kDeviceUnavailable, "the {} does not load; it needs {} ({})", module.title,
         module.to_load, ::dlerror());
  }
  void* entry = ::dlsym(library, fmt::format("besra_{}_module", module.name).c_str());
  require(entry != nullptr, ErrorCode::kDeviceUnavailable, "{} is not Besra's {}", path.string(),
          module.title);
  return entry;
}

}  // namespace besra
