besra_add_subfolders()
