# The documents of an installation, and the Debian package that CPack makes of one.

# They lie as they do in the source, so that the links between them hold.
set(top ${PROJECT_SOURCE_DIR})
install(FILES ${top}/README.md ${top}/LICENSE TYPE DOC)
install(DIRECTORY ${top}/docs TYPE DOC REGEX "/(__pycache__|docs/manual)$" EXCLUDE)
install(DIRECTORY ${top}/deploy/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/deploy USE_SOURCE_PERMISSIONS
    REGEX "/deploy/(package|systemd|setup\\.sh)$" EXCLUDE)

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/policy.cmake)
set(CPACK_PACKAGE_DESCRIPTION "\
warmfs mounts an S3 bucket, a web folder or a slow directory as a local
filesystem, and keeps its blocks in RAM. Workers deliver them by RDMA, shared
memory or TCP.

This package also holds the benchmark fsbench, and the library libwarmfs with
its header. It starts and enables no service.")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_MAINTAINER "The warmfs authors" CACHE STRING "Who answers for the .deb")
set(CPACK_DEBIAN_PACKAGE_SECTION utils)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

# For packages that link libwarmfs. CPack would write this itself, but warn of the shim.
get_target_property(soversion libwarmfs SOVERSION)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_BINARY_DIR}/shlibs)
file(WRITE ${CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA}
    "libwarmfs ${soversion} warmfs (>= ${PROJECT_VERSION})\n")

# dpkg-shlibdeps finds the libraries. It cannot see fusermount3, the roots of trust for HTTPS, or
# the drivers that libibverbs loads.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, fuse3 (>= 3.10)")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ibverbs-providers)
include(CPack)
