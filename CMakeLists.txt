cmake_minimum_required(VERSION 3.20.6...3.28.0 FATAL_ERROR)
project(CICTM)

set(EXTENSION_CATEGORY "Registration")
set(EXTENSION_CONTRIBUTORS "The CICTM developers")
set(EXTENSION_DESCRIPTION "Symmetric deformable registration of brain MRI, with displacement and volume-change maps. For research use.")
set(EXTENSION_DEPENDS "PyTorch")
# The project has no public address yet. Slicer's catalogue needs all three: see docs/installing.md.
set(EXTENSION_HOMEPAGE "")
set(EXTENSION_ICONURL "")
set(EXTENSION_SCREENSHOTURLS "")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

include(Resources/Packaging/Shipped.cmake)
add_subdirectory(CICTMRegistration)
add_subdirectory(CICTMTraining)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
