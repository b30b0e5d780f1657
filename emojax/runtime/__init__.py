"""Process and device state: hosts, meshes, compute dtype and the memory allocator."""
