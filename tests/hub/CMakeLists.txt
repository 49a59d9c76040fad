besra_test(hub besra_runtime)
