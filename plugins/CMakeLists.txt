add_subdirectory(head_parts)

add_subdirectory(dflash)
add_subdirectory(draft_model)
add_subdirectory(eagle)
add_subdirectory(mtp)
add_subdirectory(ngram)
add_subdirectory(quant)
add_subdirectory(suffix)
