cmake_minimum_required(VERSION 3.21)
project(hucc LANGUAGES NONE)

set(compiler_remedy "Install GCC 11+ or Clang 14+ (apt install g++, xcode-select --install, \
conda install cxx-compiler or module load gcc), or name one in CXX.")
include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)
  message(FATAL_ERROR "hucc needs a C++20 compiler and found none. ${compiler_remedy}")
endif()
enable_language(CXX)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
  message(FATAL_ERROR "GCC ${CMAKE_CXX_COMPILER_VERSION} is too old for hucc. ${compiler_remedy}")
endif()

option(HUCC_WERROR "Treat warnings as errors" "$ENV{HUCC_WERROR}")
set(HUCC_SANITIZE "" CACHE STRING "Build the core's tests with these sanitizers")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)

add_library(hucc_options INTERFACE)
target_include_directories(hucc_options INTERFACE "${PROJECT_SOURCE_DIR}"
  "${PROJECT_SOURCE_DIR}/../hucc/include")
# No fused multiply-adds outside the kernels: envs must round as their Python originals do.
target_compile_options(hucc_options INTERFACE -Wall -Wextra -Wconversion -Wno-sign-conversion
  -ffp-contract=off -fno-math-errno $<$<BOOL:${HUCC_WERROR}>:-Werror>)
if(HUCC_SANITIZE)
  # Unoptimised, which compiles several times sooner.
  target_compile_options(hucc_options INTERFACE -O0 -g1 -fsanitize=${HUCC_SANITIZE}
    -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  target_link_options(hucc_options INTERFACE -fsanitize=${HUCC_SANITIZE})
endif()

file(GLOB sources CONFIGURE_DEPENDS actors/*.cc core/*.cc envs/*.cc graph/*.cc nn/*.cc
  replay/*.cc search/*.cc)
list(FILTER sources EXCLUDE REGEX "_simd.cc$")
add_library(hucc_core STATIC ${sources})
target_link_libraries(hucc_core PUBLIC hucc_options Threads::Threads ${CMAKE_DL_LIBS})
# Most of a file's time goes to the standard library's headers, so files are compiled in batches.
set(batched UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
set_target_properties(hucc_core PROPERTIES ${batched})
file(GLOB envs envs/*.cc)  # which have private names in common
set_source_files_properties(${envs} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Compiles the kernels for one instruction set. Further arguments are its compiler flags.
function(add_kernels isa lanes)
  file(GLOB files CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/*/*_simd.cc")
  add_library(kernels_${isa} OBJECT ${files})
  target_link_libraries(kernels_${isa} PRIVATE hucc_options)
  target_compile_definitions(kernels_${isa} PRIVATE
    HUCC_ISA=${isa} HUCC_LANES=${lanes})
  # Checking the unrolled tiles for undefined behaviour would double the tests' build.
  set_property(SOURCE ${files} PROPERTY COMPILE_OPTIONS -ffp-contract=fast -fno-sanitize=undefined)
  target_compile_options(kernels_${isa} PRIVATE ${ARGN})
  target_sources(hucc_core PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # Compilers use bfloat16 only where told to, so these run on CPUs without it too.
  add_kernels(avx512 16 -mavx512f -mavx512bf16 -mfma)
  add_kernels(avx2 8 -mavx2 -mfma)
endif()
add_kernels(portable 4)

if(HUCC_SANITIZE)
  add_subdirectory(tests)
  if(NOT HUCC_SANITIZE MATCHES address)
    return()
  endif()
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cc)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOSTRIP ${bindings})
target_link_libraries(_native PRIVATE hucc_core)
set_target_properties(_native PROPERTIES ${batched})

# With a standard library of its own, it runs on a node whose libstdc++ is older than the compiler's.
include(CheckLinkerFlag)
set(own_library -static-libstdc++ -Wl,--exclude-libs,ALL)
check_linker_flag(CXX "${own_library}" can_hold_library)
if(can_hold_library AND NOT HUCC_SANITIZE)
  target_link_options(_native PRIVATE ${own_library})
elseif(NOT APPLE AND NOT HUCC_SANITIZE)
  message(WARNING "No static libstdc++ was found, so nodes will need this compiler's shared one.")
endif()
install(TARGETS _native LIBRARY DESTINATION hucc)
