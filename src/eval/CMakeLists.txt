find_package(nlohmann_json REQUIRED)
besra_library(eval PUBLIC besra_runtime PRIVATE nlohmann_json::nlohmann_json)
