# Writes OUTPUT, a C++ file that holds the text of each of FILES under its path from ROOT.
set(entries "")
foreach(path ${FILES})
  file(RELATIVE_PATH name ${ROOT} ${path})
  file(READ ${path} text)
  string(APPEND entries "    {\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"backends/cuda/driver/compiler.hpp\"

std::span<const besra::cuda::EmbeddedFile> besra::cuda::embedded_files() {
  static constexpr EmbeddedFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
