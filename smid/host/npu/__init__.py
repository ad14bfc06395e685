"""Reads Ascend NPUs through npu-smi."""
