# What `cmake --install` and CPack deliver. The program finds the rest from where it lies.
include(CMakePackageConfigHelpers)

get_property(plugins GLOBAL PROPERTY OUTRIDER_SHIPPED_TARGETS)
get_property(protos GLOBAL PROPERTY OUTRIDER_SHIPPED_PROTOS)
set_target_properties(outrider PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
set_target_properties(${plugins} PROPERTIES INSTALL_RPATH "$ORIGIN/..")
# The build has the same layout. CMake would otherwise pad its search paths with an empty entry, which
# the loader takes for the current folder.
set_target_properties(outrider ${plugins} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)

install(TARGETS outrider outrider_core RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(TARGETS ${plugins} LIBRARY DESTINATION lib/outrider)
if(OUTRIDER_HAS_CUDA)
  # In a wheel, cuBLASLt and NCCL come from NVIDIA's wheels. Else they are the toolkit's, which is
  # seldom where the loader looks.
  set(nvidia_wheels $ORIGIN/../../nvidia/cu13/lib $ORIGIN/../../nvidia/nccl/lib)
  set_target_properties(outrider_cuda_device PROPERTIES
    INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
  if(SKBUILD AND CUDAToolkit_VERSION_MAJOR EQUAL 13)
    set_target_properties(outrider_cuda_device PROPERTIES INSTALL_RPATH "${nvidia_wheels}")
  endif()
  install(TARGETS outrider_cuda_device LIBRARY DESTINATION lib)
endif()
if(SKBUILD)
  install(DIRECTORY tools/eagle/ DESTINATION share/outrider/trainer
    FILES_MATCHING PATTERN *.py PATTERN __pycache__ EXCLUDE)
endif()
install(DIRECTORY core/include/outrider DESTINATION include)
install(FILES ${PROJECT_BINARY_DIR}/core/generated/outrider/config.pb.h DESTINATION include/outrider)
install(FILES ${protos} server/commands/bench/result.proto DESTINATION share/outrider/proto)
install(FILES CHANGELOG.md LICENSE README.md DESTINATION share/doc/outrider)
install(DIRECTORY docs examples DESTINATION share/doc/outrider)
install(CODE "set(outrider_source \"${PROJECT_SOURCE_DIR}\")")
install(SCRIPT core/cmake/manual_links.cmake)
get_target_property(xgrammar xgrammar OUTRIDER_SOURCE_FOLDER)
# picojson's licence is at the top of its header.
install(FILES ${xgrammar}/LICENSE ${xgrammar}/NOTICE ${xgrammar}/3rdparty/picojson/picojson.h
  DESTINATION share/doc/outrider/xgrammar)

set(package ${PROJECT_BINARY_DIR}/package)
configure_file(core/cmake/OutriderConfig.cmake.in ${package}/OutriderConfig.cmake @ONLY)
write_basic_package_version_file(${package}/OutriderConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${package}/OutriderConfig.cmake ${package}/OutriderConfigVersion.cmake
  core/cmake/cuda.cmake core/cmake/plugin.cmake DESTINATION lib/cmake/Outrider)

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_NAME outrider)
set(CPACK_PACKAGE_CONTACT "The Outrider project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "A server for language models, with speculative decoding")
set(CPACK_PACKAGE_DIRECTORY ${package})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "cmake, g++, libprotobuf-dev, protobuf-compiler")
include(CPack)
