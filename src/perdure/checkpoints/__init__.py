"""Checkpoints: the task's state and the workspace's files, frozen together and put back together."""
