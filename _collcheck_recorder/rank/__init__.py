"""What runs inside each rank: a stand-in for CUDA and NCCL that computes on the CPU and reports its calls.

A process is one rank, so each module keeps its state at the top level.
"""
