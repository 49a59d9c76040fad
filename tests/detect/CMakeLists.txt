besra_test(detect besra_detect)
