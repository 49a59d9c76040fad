find_package(nlohmann_json REQUIRED)
besra_test(expected besra_runtime nlohmann_json::nlohmann_json)
