add_subdirectory(assembly)
add_subdirectory(chat_template)
add_subdirectory(tokenizer)
