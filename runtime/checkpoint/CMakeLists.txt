outrider_add_library(outrider_json_file SOURCES json_file.cc LINK Boost::json)
