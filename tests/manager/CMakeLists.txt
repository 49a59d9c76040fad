besra_test(manager besra_manager)
