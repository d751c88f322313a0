"""Runs a PyTorch GPU script on CPUs, and writes what it would ask of NCCL as a schedule.

The binary embeds this package and starts `main`. `rank` is what runs inside each of the script's
processes, `coordinator` carries their data, and `lower` turns their `events` into the schedule.
"""
