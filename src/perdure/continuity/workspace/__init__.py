"""The workspace's files: reading them into a snapshot, comparing snapshots, and writing one back."""
