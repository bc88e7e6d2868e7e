# Each of the page's files becomes a string literal.
foreach(name answer.js client.js icon.svg index.html main.js style.css)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name})
  file(READ ${name} text)
  file(CONFIGURE OUTPUT page/${name}.inc CONTENT [[R"page(@text@)page"]] @ONLY)
endforeach()

outrider_add_library(outrider_page SOURCES page.cc)
target_include_directories(outrider_page PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
