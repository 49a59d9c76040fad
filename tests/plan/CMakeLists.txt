besra_test(plan besra_plan)
