# cmake -B build -DCMAKE_PREFIX_PATH=DIR && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(punctual_examples C CXX)

set(CMAKE_CXX_STANDARD 17)
find_package(punctual 0.1 REQUIRED)

foreach(name tick echo paced)
    add_executable(${name}_c ${name}.c)
    target_link_libraries(${name}_c punctual::punctual)

    add_executable(${name}_cpp ${name}.cpp)
    target_link_libraries(${name}_cpp punctual::static)
endforeach()
