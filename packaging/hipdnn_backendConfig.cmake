# find_package(hipdnn_backend) gives the target hipdnn_backend.
if(NOT TARGET hipdnn_backend)
    get_filename_component(_hipdnn_backend_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
    add_library(hipdnn_backend SHARED IMPORTED)
    set_target_properties(hipdnn_backend PROPERTIES
        IMPORTED_LOCATION "${_hipdnn_backend_prefix}/lib/libhipdnn_backend.so"
        IMPORTED_SONAME libhipdnn_backend.so
        INTERFACE_INCLUDE_DIRECTORIES
            "${_hipdnn_backend_prefix}/include;${_hipdnn_backend_prefix}/include/hipdnn/backend")
    unset(_hipdnn_backend_prefix)
endif()
