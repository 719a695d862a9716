cmake_minimum_required(VERSION 3.16)
project(wgrad C)

find_package(hipdnn_backend 0.4 REQUIRED)
add_executable(wgrad wgrad.c)
target_link_libraries(wgrad PRIVATE hipdnn_backend)
