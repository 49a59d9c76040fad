find_package(nlohmann_json REQUIRED)
besra_test(expected besra_eval nlohmann_json::nlohmann_json)
