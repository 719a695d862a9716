// Runs up to MEMBERS maps of one source, each on its own tensors. It comes after `loop/map.cu`.

struct Batch {
  Params members[MEMBERS];
  // The block before which each one's end.
  u64 ends[MEMBERS];
};

KERNEL_OF(Batch, loop_maps) {
  await_previous_kernel();
  int member = 0;
  while (blockIdx.x >= p.ends[member]) member++;
  run_block(p.members[member], blockIdx.x - (member > 0 ? p.ends[member - 1] : 0));
}
