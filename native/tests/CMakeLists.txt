find_package(GTest REQUIRED)

# AVX-512's tile in portable instructions, so that its shape is tested on any CPU.
add_kernels(wide 16 -Wno-psabi)

file(GLOB tests CONFIGURE_DEPENDS *_test.cc)
add_executable(native_tests ${tests})
target_link_libraries(native_tests PRIVATE hucc_core GTest::gtest_main)
set_target_properties(native_tests PROPERTIES ${batched})
