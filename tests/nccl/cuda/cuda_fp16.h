/* nccl.h includes this, and a C program uses none of it. */
