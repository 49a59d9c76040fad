besra_library(core PUBLIC Threads::Threads PRIVATE ${CMAKE_DL_LIBS})
set_source_files_properties(version.cpp PROPERTIES
                            COMPILE_DEFINITIONS BESRA_VERSION="${PROJECT_VERSION}")
