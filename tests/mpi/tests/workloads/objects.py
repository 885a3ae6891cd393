"""Passes pickled objects and raw buffers round a ring with mpi4py, and checks what arrives.

mpi4py asks for MPI_THREAD_MULTIPLE, and receives an object by a matched probe for its size.
"""

import sys
from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.Get_rank(), world.Get_size()
right, left = (rank + 1) % size, (rank - 1) % size

for length in (0, 1000, 1 << 20):
    send = world.isend({"from": rank, "data": bytes([rank]) * length}, dest=right, tag=7)
    status = MPI.Status()
    got = world.recv(source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG, status=status)
    send.wait()
    assert got == {"from": left, "data": bytes([left]) * length}
    assert (status.Get_source(), status.Get_tag()) == (left, 7)

for count in (1, 5000, 1 << 18):
    mine, theirs = array("d", range(rank, rank + count)), array("d", [-1] * count)
    MPI.Request.Waitall([world.Irecv(theirs, left, 8), world.Isend(mine, right, 8)])
    assert theirs == array("d", range(left, left + count))

assert world.allgather(f"rank {rank}") == [f"rank {other}" for other in range(size)]
alike = world.Split(rank % 2)
assert alike.allreduce(rank) == sum(range(rank % 2, size, 2))

print(f"rank {rank} of {size} passed", file=sys.stderr)
