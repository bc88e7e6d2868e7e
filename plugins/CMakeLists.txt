add_subdirectory(draft_model)
add_subdirectory(eagle)
add_subdirectory(ngram)
add_subdirectory(quant)
