# cmake -DOUTPUT=FILE -P hash_sources.cmake: writes a string literal that changes with the back end's code.
file(GLOB_RECURSE sources ${CMAKE_CURRENT_LIST_DIR}/*.cpp ${CMAKE_CURRENT_LIST_DIR}/*.hpp)
foreach(source ${sources})
  file(SHA1 ${source} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA1 hash "${hashes}")
file(WRITE ${OUTPUT} "\"${hash}\"\n")
